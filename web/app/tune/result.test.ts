import { expect, test } from "vitest";
import type { Run } from "./database.js";
import { reasonForStep } from "./result.js";

function runOnPairs(stepsDone: number, measuredSteps: number[], bestStep: number): Run {
  const measurements = measuredSteps.map((step) => ({ step }));
  const losses = Array.from({ length: stepsDone }, () => 0.5);
  return { losses, preference: { measurements }, result: { bestStep } } as Run;
}

test("later steps are said to be worse only if they were measured", () => {
  expect(reasonForStep(runOnPairs(12, [0, 6, 12], 6))).toBe("bestOnPairs");
  expect(reasonForStep(runOnPairs(11, [0, 6], 6))).toBe("lastMeasured");
  expect(reasonForStep(runOnPairs(12, [0, 6, 12], 12))).toBeUndefined();
});
