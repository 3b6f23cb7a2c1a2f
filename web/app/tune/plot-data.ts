// The numbers behind the plot of the losses.

export type Point = readonly [step: number, loss: number];

const MAX_POINTS = 200;
const TICK_INTERVALS = 4;
const MIN_RANGE = 0.01;

/** The losses as points. Those of a long run are averaged in groups, to at most 200 points. */
export function downsample(losses: readonly number[]): Point[] {
  const groupSize = Math.ceil(losses.length / MAX_POINTS);
  const points: Point[] = [];
  // A step's loss is from before its update, so the first lies at step 0.
  for (let first = 0; first < losses.length; first += groupSize) {
    const group = losses.slice(first, first + groupSize);
    const mean = group.reduce((sum, loss) => sum + loss) / group.length;
    points.push([first + (group.length - 1) / 2, mean]);
  }
  return points;
}

/** Evenly spaced round values, from at or under `low` to at or over `high`. */
export function axisTicks(low: number, high: number): number[] {
  const minSpacing = Math.max(high - low, MIN_RANGE) / TICK_INTERVALS;
  const powerOfTen = 10 ** Math.floor(Math.log10(minSpacing));
  const roundSpacings = [1, 2, 5, 10].map((factor) => factor * powerOfTen);
  const spacing = roundSpacings.find((candidate) => candidate >= minSpacing)!;
  const first = Math.floor(low / spacing);
  const last = Math.max(Math.ceil(high / spacing), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * spacing);
}
