// The losses against the steps. The lines stretch with the card, and the labels keep their size.
import { formatNumber } from "../i18n/index.js";
import type { Run } from "./store.js";
import { t } from "./strings.js";

type Point = readonly [step: number, loss: number];

const MOST_POINTS = 200;

/** A long run is drawn as the means of its stretches. A loss belongs before its step's update. */
function thinned(losses: readonly number[]): Point[] {
  const size = Math.ceil(losses.length / MOST_POINTS) || 1;
  return Array.from({ length: Math.ceil(losses.length / size) }, (_, index) => {
    const part = losses.slice(index * size, (index + 1) * size);
    const mean = part.reduce((sum, loss) => sum + loss) / part.length;
    return [index * size + (part.length - 1) / 2, mean];
  });
}

/** Round values from at or under `low` to at or over `high`. */
function ticksOver(low: number, high: number): number[] {
  const least = Math.max(high - low, 0.01) / 4;
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= least)!;
  const first = Math.floor(low / gap);
  const count = Math.max(Math.ceil(high / gap) - first, 1) + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * gap);
}

export function Plot({ losses, heldOutLosses, steps, bestStep }: Run & { bestStep?: number }) {
  const training = thinned(losses.filter(Number.isFinite));
  const values = [...training, ...heldOutLosses].map(([, loss]) => loss);
  const ticks = values.length ? ticksOver(Math.min(...values), Math.max(...values)) : [0, 1];
  const [bottom, top] = [ticks[0]!, ticks.at(-1)!];
  const last = Math.max(steps, losses.length, 1);
  const x = (step: number) => (100 * step) / last;
  const y = (loss: number) => (100 * (top - loss)) / (top - bottom);
  const line = (points: readonly Point[]) => points.map(([s, loss]) => [x(s), y(loss)]).join(" ");
  const latest = (loss?: number) => (loss === undefined ? "" : formatNumber(loss, 3));

  return (
    <figure class="plot">
      <svg role="img" aria-label={t.plot}>
        {ticks.map((tick) => (
          <>
            <line class="grid" x2="100%" y1={`${y(tick)}%`} y2={`${y(tick)}%`} />
            <text x={-8} y={`${y(tick)}%`} dy="0.35em" text-anchor="end">
              {formatNumber(tick, 3)}
            </text>
          </>
        ))}
        <text y="100%" dy="1.5em">
          0
        </text>
        <text x="100%" y="100%" dy="1.5em" text-anchor="end">
          {steps > 0 && t.someSteps(last)}
        </text>
        <svg viewBox="0 0 100 100" preserveAspectRatio="none">
          <polyline class="of-training" points={line(training)} />
          <polyline class="of-held-out" points={line(heldOutLosses)} />
        </svg>
        {heldOutLosses.map(([step, loss]) => (
          <circle cx={`${x(step)}%`} cy={`${y(loss)}%`} r={step === bestStep ? 6 : 3} />
        ))}
      </svg>
      <figcaption class="row small">
        <span class="of-training">{`${t.trainingLoss} ${latest(losses.at(-1))}`}</span>
        {heldOutLosses.length > 0 && (
          <span class="of-held-out">{`${t.heldOutLoss} ${latest(heldOutLosses.at(-1)?.[1])}`}</span>
        )}
      </figcaption>
    </figure>
  );
}
