// @vitest-environment node
import { expect, test, vi } from "vitest";
import type { LoadOptions } from "../rwkv-web.js";
import { engineName } from "./engine-name.js";

vi.stubGlobal("BUILD_ID", "one");

const WORKER = new URL("https://example.org/a/rwkv-web-worker.js");
const model = "https://example.org/model.pth";
const source = "https://example.org/lora.pth";
const file = (text: string, name = "model.pth") => new File([text], name, { lastModified: 1 });
const nameOf = (options: LoadOptions) => engineName(WORKER, options);

test("whatever could change a result gives another name", async () => {
  const variants: LoadOptions[] = [
    {},
    { model },
    { model: `${model}?2` },
    { model, backend: "cpu" },
    { model, backend: "webgpu" },
    { model, quant: "int8" },
    { model, quant: { 0: "int8" } },
    { model, quant: { 1: "int8" } },
    { model, lora: [{ source }] },
    { model, lora: [{ source, alpha: 8 }] },
    { model, lora: [{ source, strength: 0.5 }] },
    { model, lora: [{ source, blend: "full" }] },
    { model, lora: [{ source }, { source }] },
    { model, lora: [{ source: file("aa") }] },
    { model, lora: [{ source: file("ab") }] },
    { model, loraAlpha: 8 },
    { model, tokenizer: "bytes" },
    { model, layout: "web-rwkv" },
    { model, cache: false },
    { model: file("aa") },
    { model: file("ab") },
    { model: file("aa", "other.pth") },
    { model: file("aa"), modelId: "1" },
    { model: file("aa"), modelId: "2" },
  ];
  const names = await Promise.all(variants.map(nameOf));
  names.push(await engineName(new URL("../b/rwkv-web-worker.js", WORKER), {}));
  vi.stubGlobal("BUILD_ID", "two");
  names.push(await nameOf({}));
  expect(new Set(names).size).toBe(names.length);
});

test.each<[LoadOptions, LoadOptions]>([
  [{ model }, { model: [model], backend: "auto", quant: "none", lora: [], cache: true }],
  [{ model }, { model, state: "https://example.org/own.state" }],
  [{ lora: [{ source, alpha: 8 }] }, { lora: [{ strength: 1, alpha: 8, source: [source] }] }],
  [{ model: file("aa") }, { model: new File(["a", "a"], "model.pth") }],
  [
    { model: file("aa"), modelId: "1" },
    { model, modelId: "1" },
  ],
])("spellings of the same model give the same name (%#)", async (first, second) => {
  expect(await nameOf(first)).toBe(await nameOf(second));
});
