import { expect, test } from "vitest";
import { titleFrom } from "./tree.js";

test("a title is one line, cut between characters", () => {
  expect(titleFrom("  Two\n lines ")).toBe("Two lines");
  expect(titleFrom("😀".repeat(61))).toBe("😀".repeat(60) + "…");
});
