import { beforeEach, expect, test } from "vitest";
import { activeAssistantId, assistantSetting, copySettings } from "./assistant-settings.js";
import { draft, optionalDraft } from "./drafts.js";
import * as migrations from "./migrations.js";
import { numberIn, preference, text } from "./preference.js";

function store(name: string, value: unknown, version = 1) {
  localStorage.setItem(`rwkv-web.${name}`, JSON.stringify({ version, value }));
}

const stored = (name: string) => JSON.parse(localStorage.getItem(`rwkv-web.${name}`)!);

beforeEach(() => localStorage.clear());

test("a preference is stored with its version, and follows another tab", () => {
  const name = preference("name", "", text);
  name.value = "Ada";
  expect(stored("name")).toEqual({ version: 1, value: "Ada" });
  store("name", "Bruno");
  dispatchEvent(new StorageEvent("storage", { key: "rwkv-web.name" }));
  expect(name.value).toBe("Bruno");
});

test.each([
  [11, 1],
  [1.5, 1],
  ["2", 1],
  [2, 2],
])("the value %j of version %i is not used, and not overwritten", (value, version) => {
  store("count", value, version);
  expect(preference("count", 5, numberIn({ min: 0, max: 10, whole: true })).value).toBe(5);
  expect(stored("count")).toEqual({ version, value });
});

test("each assistant has its own settings, under the keys of every release", () => {
  const stop = assistantSetting("stop", "", text);
  stop.value = "default's";
  copySettings("", "pirate");
  activeAssistantId.value = "pirate";
  stop.value += " copy";
  expect(stored("stop").value).toBe("default's");
  expect(stored("assistant.pirate.stop").value).toBe("default's copy");
});

test("an optional draft that is empty is stored, unlike an ordinary one", () => {
  draft("message").value = "Hi";
  draft("message").value = "";
  optionalDraft("edit").value = "";
  expect(sessionStorage.getItem("rwkv-web.draft.1.message")).toBeNull();
  expect(sessionStorage.getItem("rwkv-web.draft.1.edit")).toBe("");
});

test("the first release's records are understood", () => {
  const whole = { kind: "model", complete: true };
  const others = [
    { kind: "model", complete: false },
    { kind: "state", complete: true },
  ];
  expect(migrations.unrecordedSiteModel([whole, ...others])).toBe(whole);
  expect(migrations.firstReleaseModelKey("5a3b-77c1")).toBe("5a3b");
  expect(migrations.isMisfiledModel({ kind: "adapter" }, "model")).toBe(true);
  expect(migrations.isMisfiledModel({ kind: "model" }, "adapter")).toBe(false);
  expect(migrations.siteChoicesAddedLater({})).toEqual([]);
});
