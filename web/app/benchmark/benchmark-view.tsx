import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import type { Figure, Measurement } from "rwkv-web";
import { handleFailure } from "../session/generation.js";
import { formatNumber } from "../i18n/index.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { ModelStatus } from "../models/index.js";
import { engine, info } from "../session/index.js";
import { CopyButton, ignoreDoubleClick } from "../ui/index.js";
import { kernelLines, Kernels } from "./kernels.js";
import { t } from "./strings.js";
import "../diagnostics/diagnostics.css";

/** It stays while another view is open, to be compared with another model's. */
const found = signal<Measurement>();

export function BenchmarkView() {
  const [run, setRun] = useState<AbortController>();
  const [share, setShare] = useState(0);
  const [failure, setFailure] = useState<string>();
  useEffect(() => () => run?.abort(), [run]);

  async function start() {
    const controller = new AbortController();
    setRun(controller);
    setShare(0);
    setFailure(undefined);
    try {
      const { signal } = controller;
      const onProgress = ({ done, total }: { done: number; total: number }) =>
        setShare(done / total);
      const { quant, lora } = info.value!;
      const timed = await engine.value!.benchmark({ profile: true, signal, onProgress });
      const adapters = lora.map(({ name }) => `+ ${name}`);
      const model = joinDetails(timed.model, quant !== "none" && String(quant), ...adapters);
      found.value = { ...timed, model };
    } catch (error) {
      if (!controller.signal.aborted) setFailure(handleFailure(error));
    } finally {
      setRun(undefined);
    }
  }

  const rows = found.value && rowsOf(found.value);
  const profile = found.value?.profile;
  const lines = [
    ...(rows ?? []).map((row) => row.join(": ")),
    ...(profile ? kernelLines(profile) : []),
  ];
  return (
    <div class="page">
      <ModelStatus />
      <section class="card stack">
        <h2>{t.heading}</h2>
        <p class="muted small">{t.about}</p>
        <div class="row">
          <button
            type="button"
            class="primary"
            disabled={!run && !engine.value}
            onClick={ignoreDoubleClick(() => (run ? run.abort() : start()))}
          >
            {run ? t.stop : t.run}
          </button>
          {run && <progress class="grow" aria-label={t.running} value={share} />}
        </div>
        {failure && engine.value && (
          <p class="notice error" role="alert">
            {failure}
          </p>
        )}
      </section>
      {rows && (
        <section class="card stack" aria-live="polite">
          <div class="row">
            <h2 class="grow">{t.results}</h2>
            <CopyButton text={lines.join("\n")} label={t.copy} wide />
          </div>
          <dl class="diagnosis">
            {rows.map(([name, value]) => (
              <>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </>
            ))}
          </dl>
          <p class="muted small">{t.legend}</p>
          {profile && <Kernels profile={profile} />}
        </section>
      )}
    </div>
  );
}

function rowsOf(found: Measurement): [string, string][] {
  const software = found.software ? ` (${t.software})` : "";
  const memory: [string, number | null][] = [
    [t.weights, found.weightBytes],
    [t.gpu, found.gpuBytes],
    [t.heap, found.heapBytes],
  ];
  return [
    [t.model, found.model],
    [t.backend, `${{ webgpu: "WebGPU", cpu: "CPU" }[found.backend]}, ${found.adapter}${software}`],
    [t.decode, spread(found.decodeTokensPerS, t.tokensPerSecond)],
    [t.prefill, spread(found.prefillTokensPerS, t.tokensPerSecond)],
    [t.firstToken, spread(found.firstTokenS, t.milliseconds, 1000)],
    [t.load, `${formatNumber(found.loadS, 1)} ${t.seconds}`],
    ...memory.flatMap(([name, bytes]): [string, string][] =>
      bytes ? [[name, formatBytes(bytes)]] : [],
    ),
    [t.read, `${formatBytes(found.readBytesPerS)}/s`],
    [t.copied, `${formatBytes(found.copyBytesPerS)}/s`],
  ];
}

function spread({ median, low, high }: Figure, unit: string, scale = 1) {
  const write = (value: number) => formatNumber(value * scale, median * scale < 100 ? 1 : 0);
  return `${write(median)} ${unit} (${write(low)}–${write(high)})`;
}
