// The Benchmark view, which measures the loaded model's speed on this device.
import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import type { Figure, Measurement, Progress } from "rwkv-web";
import { formatBytes } from "../i18n/format.js";
import { formatNumber } from "../i18n/index.js";
import { ModelStatus } from "../models/index.js";
import { inUse } from "../options/in-use.js";
import { handleFailure } from "../session/generation.js";
import { engine } from "../session/index.js";
import { BACKEND_NAMES, describeSetup } from "../session/description.js";
import { CopyButton, type Fact, FactList, ignoreDoubleClick } from "../ui/index.js";
import { KernelTables, kernelTablesAsLines } from "./kernel-tables.js";
import { t } from "./strings.js";

/** It stays while another view is open, so that it can be compared with another model's. */
const lastMeasurement = signal<Measurement>();

export function BenchmarkView() {
  const [running, setRunning] = useState<AbortController>();
  const [fractionDone, setFractionDone] = useState(0);
  const [failure, setFailure] = useState<string>();
  const stop = () => running?.abort();
  useEffect(() => stop, [running]); // Leaving the view stops the run.

  async function start() {
    const controller = new AbortController();
    setRunning(controller);
    setFractionDone(0);
    setFailure(undefined);
    try {
      const onProgress = ({ done, total }: Progress) => setFractionDone(done / total);
      lastMeasurement.value = await measure(controller.signal, onProgress);
    } catch (error) {
      if (!controller.signal.aborted) setFailure(handleFailure(error));
    } finally {
      setRunning(undefined);
    }
  }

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
            disabled={!running && !engine.value}
            onClick={ignoreDoubleClick(running ? stop : start)}
          >
            {running ? t.stop : t.run}
          </button>
          {running && <progress class="grow" aria-label={t.running} value={fractionDone} />}
        </div>
        {failure && engine.value && (
          <p class="notice error" role="alert">
            {failure}
          </p>
        )}
      </section>
      {lastMeasurement.value && <Results measurement={lastMeasurement.value} />}
    </div>
  );
}

/** Runs the engine's benchmark on what is in use, which the result's `model` then describes. */
async function measure(signal: AbortSignal, onProgress: (progress: Progress) => void) {
  const { setup, start } = inUse.value!;
  const options = { profile: true, lora: start.lora, signal, onProgress };
  return { ...(await engine.value!.benchmark(options)), model: describeSetup(setup) };
}

function Results({ measurement }: { measurement: Measurement }) {
  const { profile } = measurement;
  const facts = factsOf(measurement);
  const lines = facts.map(([name, value]) => `${name}: ${value}`);
  if (profile) lines.push(...kernelTablesAsLines(profile));
  return (
    <section class="card stack" aria-live="polite">
      <div class="row">
        <h2 class="grow">{t.results}</h2>
        <CopyButton text={lines.join("\n")} label={t.copy} wide />
      </div>
      <FactList facts={facts} />
      <p class="muted small">{t.legend}</p>
      {profile && <KernelTables profile={profile} />}
    </section>
  );
}

function factsOf(measurement: Measurement): Fact[] {
  let backend = `${BACKEND_NAMES[measurement.backend]}, ${measurement.adapter}`;
  if (measurement.software) backend += ` (${t.software})`;

  const facts: Fact[] = [
    [t.model, measurement.model],
    [t.backend, backend],
    [t.decode, formatFigure(measurement.decodeTokensPerS, t.tokensPerSecond)],
    [t.prefill, formatFigure(measurement.prefillTokensPerS, t.tokensPerSecond)],
    [t.firstToken, formatFigure(measurement.firstTokenS, t.milliseconds, 1000)],
    [t.load, `${formatNumber(measurement.loadS, 1)} ${t.seconds}`],
    [t.weights, formatBytes(measurement.weightBytes)],
  ];
  if (measurement.gpuBytes) facts.push([t.gpu, formatBytes(measurement.gpuBytes)]);
  if (measurement.heapBytes) facts.push([t.heap, formatBytes(measurement.heapBytes)]);
  facts.push(
    [t.read, `${formatBytes(measurement.readBytesPerS)}/s`],
    [t.copied, `${formatBytes(measurement.copyBytesPerS)}/s`],
  );
  return facts;
}

/** A median with its range, such as "25.1 tokens/s (24.8–25.6)". `scale` converts to the unit. */
function formatFigure({ median, low, high }: Figure, unit: string, scale = 1): string {
  const decimals = median * scale < 100 ? 1 : 0;
  const format = (value: number) => formatNumber(value * scale, decimals);
  return `${format(median)} ${unit} (${format(low)}–${format(high)})`;
}
