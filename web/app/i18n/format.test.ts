import { expect, test } from "vitest";
import { formatBytes, formatDuration, formatTokenRate } from "./format.js";

test.each([
  [0, "0 B"],
  [999, "999 B"],
  [1234, "1.2 kB"],
  [382_000_000, "382 MB"],
  [1_523_000_000, "1.52 GB"],
  [15_200_000_000, "15 GB"],
])("%i bytes are %s", (bytes, expected) => {
  expect(formatBytes(bytes)).toBe(expected.replace(" ", "\u00a0"));
});

test("a duration has one unit, and a slow rate a decimal", () => {
  expect([0.2, 150, 9000].map(formatDuration)).toEqual(["1 sec", "3 min", "2.5 hr"]);
  expect([2.46, 24.6].map(formatTokenRate)).toEqual(["2.5 tokens/s", "25 tokens/s"]);
});
