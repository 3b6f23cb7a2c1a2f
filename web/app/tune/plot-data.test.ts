import { expect, test } from "vitest";
import { axisTicks, downsample } from "./plot-data.js";

test("a short run keeps every loss, and a long one is averaged", () => {
  expect(downsample([])).toEqual([]);
  expect(downsample([3, 2])).toEqual([
    [0, 3],
    [1, 2],
  ]);
  const points = downsample(Array.from({ length: 1000 }, (_, step) => step));
  expect(points).toHaveLength(200);
  expect(points.every(([step, loss]) => step === loss)).toBe(true);
});

test("ticks are round, and enclose the losses", () => {
  expect(axisTicks(0.3, 7.1)).toEqual([0, 2, 4, 6, 8]);
  const [low, high] = axisTicks(2, 2);
  expect(low).toBe(2);
  expect(high).toBeGreaterThan(2);
});
