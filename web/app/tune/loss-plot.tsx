import { formatNumber } from "../i18n/index.js";
import type { Run } from "./database.js";
import { axisTicks, downsample, type Point } from "./plot-data.js";
import { t } from "./strings.js";

// Of the dots for held-out losses, in pixels.
const RADIUS = 3;
const BEST_RADIUS = 6;

/** The losses against the steps. The lines stretch with the card, and the labels keep their size. */
export function LossPlot({ run }: { run: Run }) {
  const { losses, heldOutLosses, steps, result } = run;
  const training = downsample(losses.filter(Number.isFinite));
  const values = [...training, ...heldOutLosses].map(([, loss]) => loss);
  const ticks = values.length > 0 ? axisTicks(Math.min(...values), Math.max(...values)) : [0, 1];
  const bottom = ticks[0]!;
  const top = ticks.at(-1)!;
  const lastStep = Math.max(steps, losses.length, 1);

  // Positions are percentages of the plot's width and height.
  const x = (step: number) => (100 * step) / lastStep;
  const y = (loss: number) => (100 * (top - loss)) / (top - bottom);
  const polyline = (points: readonly Point[]) =>
    points.map(([step, loss]) => `${x(step)},${y(loss)}`).join(" ");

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
          {steps > 0 && t.stepCount(lastStep)}
        </text>
        <svg viewBox="0 0 100 100" preserveAspectRatio="none">
          <polyline class="of-training" points={polyline(training)} />
          <polyline class="of-held-out" points={polyline(heldOutLosses)} />
        </svg>
        {heldOutLosses.map(([step, loss]) => (
          <circle
            cx={`${x(step)}%`}
            cy={`${y(loss)}%`}
            r={step === result?.bestStep ? BEST_RADIUS : RADIUS}
          />
        ))}
      </svg>
      <figcaption class="row small">
        <span class="of-training">{`${t.trainingLoss} ${formatLoss(losses.at(-1))}`}</span>
        {heldOutLosses.length > 0 && (
          <span class="of-held-out">{`${t.heldOutLoss} ${formatLoss(heldOutLosses.at(-1)?.[1])}`}</span>
        )}
      </figcaption>
    </figure>
  );
}

function formatLoss(loss: number | undefined): string {
  return loss === undefined ? "" : formatNumber(loss, 3);
}
