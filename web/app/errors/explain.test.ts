import { type ErrorFields, RwkvError } from "rwkv-web";
import { expect, test } from "vitest";
import { DownloadError } from "../../downloads/index.js";
import { languageChoice } from "../i18n/index.js";
import { explain, explainWarning } from "./explain.js";

const ENGLISH = "The engine's sentence.";

function inChinese(error: unknown): string {
  languageChoice.value = "zh";
  return explain(error, { steps: "步数" });
}

test("an option is named by its control, and a name that only looks like one is not", () => {
  languageChoice.value = "en";
  const parts = ["`state`.pth needs ", { option: "alpha" }, " or ", { option: "constructor" }];
  const expected = "`state`.pth needs “Alpha” or `constructor`";
  expect(explain(new RwkvError("option", "", { parts }))).toBe(expected);
  expect(explainWarning(parts)).toBe(expected);
});

test.each<[ErrorFields["reason"], ErrorFields["details"], string]>([
  ["cut-off", { file: "a.pth" }, "a.pth 不完整，文件提前结束。请重新下载。"],
  ["out-of-range", { option: "steps", value: 0, minimum: 1 }, "“步数”不能小于 1，而现在是 0。"],
  [
    "out-of-range",
    { option: "rate", value: 2, minimum: 1e-9, maximum: 1 },
    "`rate`应在 0.000000001 到 1 之间，而现在是 2。",
  ],
  [
    "too-long",
    { size: 3000, limit: 2048, unit: "tokens" },
    "内容过长：共 3,000 个词元，上限为 2,048 个词元。请缩短后重试。",
  ],
  [
    "bad-row",
    { file: "a.jsonl", place: "line", number: 1200, key: "images" },
    `a.jsonl 第 1200 行的 images 字段有误。请修改或删除它。详情：${ENGLISH}`,
  ],
  ["wrong-model", {}, `该文件 是为另一个模型制作的。请先加载训练它时所用的模型。详情：${ENGLISH}`],
])("%s with %j in Chinese", (reason, details, expected) => {
  expect(inChinese(new RwkvError("file", ENGLISH, { reason, details }))).toBe(expected);
});

test("an error with no reason has a Chinese sentence on its kind", () => {
  expect(inChinese(new RwkvError("no-model", ENGLISH))).toBe(`还没有加载模型。详情：${ENGLISH}`);
});

test("the download library's errors are in both languages", () => {
  const error = new DownloadError("rate-limited", { seconds: 120 });
  expect(inChinese(error)).toBe("请求过于频繁（429）。请在 2分钟后重试。");
  languageChoice.value = "en";
  expect(explain(error)).toContain("(429). Try again in 2 min.");
});
