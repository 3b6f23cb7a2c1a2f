// A plot of figures against a run's steps. Its lines stretch with the card, and its labels do not.
import type { Point } from "./plot-data.js";
import { t } from "./strings.js";

// Of the dots, in pixels.
const RADIUS = 3;
const BEST_RADIUS = 6;

export interface Line {
  /** The first is solid, and the second is dashed. */
  look: "first" | "second";
  points: readonly Point[];
  /** Its entry in the legend. */
  caption: string;
  /** Whether each point gets a dot. That of the result's step is larger. */
  hasDots?: boolean;
}

interface Props {
  label: string;
  lines: readonly Line[];
  /** The values to mark, from the lowest to the highest. */
  ticks: readonly number[];
  formatTick: (tick: number) => string;
  steps: number;
  bestStep?: number;
}

export function Plot({ label, lines, ticks, formatTick, steps, bestStep }: Props) {
  const bottom = ticks[0]!;
  const top = ticks.at(-1)!;
  // Positions are percentages of the plot's width and height.
  const x = (step: number) => (100 * step) / Math.max(steps, 1);
  const y = (value: number) => (100 * (top - value)) / (top - bottom);

  function dotsOf({ look, points }: Line) {
    return points.map(([step, value]) => {
      const radius = step === bestStep ? BEST_RADIUS : RADIUS;
      return <circle class={look} cx={`${x(step)}%`} cy={`${y(value)}%`} r={radius} />;
    });
  }

  return (
    <figure class="plot">
      <svg role="img" aria-label={label}>
        {ticks.map((tick) => (
          <>
            <line class="grid" x2="100%" y1={`${y(tick)}%`} y2={`${y(tick)}%`} />
            <text x={-8} y={`${y(tick)}%`} dy="0.35em" text-anchor="end">
              {formatTick(tick)}
            </text>
          </>
        ))}
        <text y="100%" dy="1.5em">
          0
        </text>
        <text x="100%" y="100%" dy="1.5em" text-anchor="end">
          {steps > 0 && t.stepCount(steps)}
        </text>
        <svg viewBox="0 0 100 100" preserveAspectRatio="none">
          {lines.map(({ look, points }) => (
            <polyline
              class={look}
              points={points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ")}
            />
          ))}
        </svg>
        {lines.filter(({ hasDots }) => hasDots).map(dotsOf)}
      </svg>
      <figcaption class="row small">
        {lines.map(({ look, caption }) => (
          <span class={look}>{caption}</span>
        ))}
      </figcaption>
    </figure>
  );
}
