import { useEffect, useState } from "preact/hooks";
import type { Figure, Measurement } from "rwkv-web";
import { formatBytes } from "../models/format.js";
import { ModelStatus } from "../models/index.js";
import { engine, reportFailure } from "../session/index.js";
import { CopyButton } from "../ui/index.js";
import { t } from "./strings.js";
import "../diagnostics/diagnostics.css";

export function BenchmarkView() {
  const [run, setRun] = useState<AbortController>();
  const [share, setShare] = useState(0);
  const [found, setFound] = useState<Measurement>();
  useEffect(() => () => run?.abort(), [run]);

  async function start() {
    const controller = new AbortController();
    setRun(controller);
    setShare(0);
    try {
      const { signal } = controller;
      const onProgress = ({ done, total }: { done: number; total: number }) =>
        setShare(done / total);
      setFound(await engine.value?.benchmark({ signal, onProgress }));
    } catch (error) {
      if (!controller.signal.aborted) reportFailure(error);
    } finally {
      setRun(undefined);
    }
  }

  const rows = found && rowsOf(found);
  return (
    <div class="page">
      <ModelStatus />
      <section class="card stack">
        <h2>{t.heading}</h2>
        <p class="muted">{t.about}</p>
        <div class="row">
          <button
            class="primary"
            disabled={!engine.value}
            onClick={() => (run ? run.abort() : void start())}
          >
            {run ? t.stop : t.run}
          </button>
          {run && <progress class="grow" aria-label={t.running} value={share} />}
        </div>
      </section>
      {rows && (
        <section class="card stack" aria-live="polite">
          <div class="row">
            <h2 class="grow">{t.results}</h2>
            <CopyButton text={rows.map((row) => row.join(": ")).join("\n")} label={t.copy} wide />
          </div>
          <dl class="diagnosis">
            {rows.map(([name, value]) => (
              <>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </>
            ))}
          </dl>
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
    [t.backend, `${found.backend}, ${found.adapter}${software}`],
    [t.decode, spread(found.decodeTokensPerS, t.tokensPerSecond, 1)],
    [t.prefill, spread(found.prefillTokensPerS, t.tokensPerSecond, 1)],
    [t.firstToken, spread(found.firstTokenS, "s", 3)],
    [t.load, `${found.loadS.toFixed(2)} s`],
    ...memory.flatMap(([name, bytes]): [string, string][] =>
      bytes ? [[name, formatBytes(bytes)]] : [],
    ),
    [t.read, `${formatBytes(found.readBytesPerS)}/s`],
    [t.copied, `${formatBytes(found.copyBytesPerS)}/s`],
  ];
}

function spread({ median, low, high }: Figure, unit: string, digits: number) {
  return `${median.toFixed(digits)} ${unit} (${low.toFixed(digits)}–${high.toFixed(digits)})`;
}
