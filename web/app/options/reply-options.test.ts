import type { EngineInfo } from "rwkv-web";
import { beforeEach, expect, test, vi } from "vitest";
import { site } from "../session/site.js";
import { info } from "../session/state.js";
import { SITE } from "../storage/preference.js";
import * as options from "./reply-options.js";
import { matchingPreset, parseSampling, PRESETS, samplingRange } from "./sampling.js";
import { formatStopLines, parseStopLines } from "./stop-texts.js";

function loadModel(fields: Partial<EngineInfo>) {
  info.value = { name: "model.st", version: "7", defaults: {}, ...fields } as EngineInfo;
}

beforeEach(() => {
  options.resetSettings();
  site.value = {};
});

test("the user's choice wins over the site's, and the site's usable ones over the model's", () => {
  loadModel({ defaults: { temperature: 1, top_p: 0.5, top_k: 3, max_tokens: 100 } });
  site.value = { defaults: { temperature: 2, top_p: "wrong", top_k: 4, max_tokens: 4, stop: "x" } };
  options.sampling.value = { top_k: 5 };
  expect(options.effectiveSampling.value).toEqual({ temperature: 2, top_p: 0.5, top_k: 5 });
  expect(options.effectiveMaxTokens.value).toBe(4);
  expect(options.effectiveStops.value).toEqual(["x"]);
});

test("an empty system prompt is a choice, and a reset gives the site's back until it is undone", () => {
  site.value = { system: "Be brief." };
  options.systemPrompt.value = "";
  options.seed.value = 7;
  const undo = options.resetSettings();
  expect([options.defaultSystem.value, options.seed.value]).toEqual(["Be brief.", undefined]);
  undo();
  expect([options.defaultSystem.value, options.seed.value]).toEqual(["", 7]);
});

test("an assistant's settings survive an export, and unusable ones are dropped", () => {
  const given = {
    temperature: 0.5,
    max_tokens: 9,
    template: "world",
    seed: 1,
    stop: ["\n\n", "a"],
  };
  options.importSettings("pirate", { ...given, top_p: 2, thinking: "hard" });
  expect(options.exportSettings("pirate")).toEqual(given);
  expect(options.maxTokens.value).toBeUndefined(); // The default assistant's.
});

test("sampling options have the engine's ranges", () => {
  expect(samplingRange("temperature")).toMatchObject({ min: 0, max: 5 });
  expect(parseSampling({ temperature: 5, top_p: 1.1, top_k: 1.5 })).toEqual({ temperature: 5 });
});

test("a preset is recognised by its values", () => {
  expect(matchingPreset({})).toBe("model");
  expect(matchingPreset({ ...PRESETS.creative })).toBe("creative");
  expect(matchingPreset({ ...PRESETS.creative, top_k: 1 })).toBeUndefined();
});

test("stop texts keep their spaces, line breaks and backslashes", () => {
  const texts = [" meet", "\n\nUser:", "\\n", "a\\"];
  expect(parseStopLines(formatStopLines(texts))).toEqual(texts);
  expect(parseStopLines("\n\\n\n meet\n")).toEqual(["\n", " meet"]);
});

test.each<[Partial<EngineInfo>, boolean]>([
  [{ name: "rwkv7-g1a-0.1b.pth" }, true],
  [{ name: "RWKV-x070-World-0.1B.pth" }, false],
  [{ version: "6" }, false],
  [{ defaults: { title: "Starter model" } }, false],
  [{ version: "6", defaults: { thinking: "full" } }, true],
])("thinking for %j is offered: %s", (model, isOffered) => {
  loadModel(model);
  options.thinking.value = "quick";
  expect(options.chatFormat.value.thinking).toBe(isOffered ? "quick" : "off");
});

test("the first release's system prompt holds for a site until it has its own", async () => {
  function store(name: string, value: unknown) {
    localStorage.setItem(`rwkv-web.${name}`, JSON.stringify({ version: 1, value }));
  }
  async function systemAfterReload() {
    vi.resetModules();
    return (await import("./reply-options.js")).defaultSystem.value;
  }
  localStorage.clear();
  store("system", "For all sites");
  expect(await systemAfterReload()).toBe("For all sites");
  store(`system:${SITE}`, false);
  expect(await systemAfterReload()).toBe("");
});
