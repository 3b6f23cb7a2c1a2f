import type { Advice } from "rwkv-web";
import { expect, test } from "vitest";
import { languageChoice } from "../i18n/index.js";
import { explainAdvice } from "./advice.js";

const ROSE: Advice = {
  reason: "ordinary-rose",
  details: { before: 0.51234, after: 2 },
  message: "Lower `learningRate`.",
  messageParts: ["Lower ", { option: "learningRate" }, "."],
};

test("English advice names an option by its control", () => {
  languageChoice.value = "en";
  expect(explainAdvice(ROSE, { learningRate: "Rate" })).toBe("Lower “Rate”.");
});

test("Chinese advice is made from the fields", () => {
  languageChoice.value = "zh";
  expect(explainAdvice(ROSE)).toContain("从 0.512 升到了 2，");
  const limited = { ...ROSE, reason: "ordinary-limit" } as const;
  expect(explainAdvice({ ...limited, details: { kept: 5 } })).toContain("第 5 步");
  expect(explainAdvice({ ...limited, details: { kept: 0 } })).toContain("没有保留");
});
