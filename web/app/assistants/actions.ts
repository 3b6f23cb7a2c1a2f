// Making, switching, renaming and deleting assistants.
import { batch, signal } from "@preact/signals";
import { explain } from "../errors/explain.js";
import { needNoMerge } from "../session/adapters.js";
import { assistantName } from "../session/assistant-name.js";
import { load, switchOnBase } from "../session/loader.js";
import {
  asStored,
  baseKey,
  isGone,
  lastSetup,
  partsOf,
  type Setup,
  without,
} from "../session/setup.js";
import { siteSetup, storedSiteSetup } from "../session/site-files.js";
import { siteChoices } from "../session/site.js";
import { recalled } from "../session/start.js";
import { engine, loaded } from "../session/state.js";
import {
  activeAssistantId,
  type Assistant,
  assistants,
  copySettings,
  DEFAULT_ASSISTANT,
} from "../storage/assistant-settings.js";
import { newId } from "../storage/ids.js";
import { notify } from "../ui/index.js";
import { t } from "./strings.js";

export const MAX_NAME_LENGTH = 60;

/** Set while an assistant's LoRA or state is read. The one before it is still the active one. */
export const isSwitching = signal(false);

/** Switches run one after another. This is the last one that was asked for. */
let lastSwitch = Promise.resolve(true);

/** An assistant's model, adapters and state. The default one has the site's until the user chooses. */
export function setupOf(id: string): Setup {
  if (id === loaded.value?.assistant) return loaded.value.setup;
  if (id === DEFAULT_ASSISTANT) return recalled(id) ?? storedSiteSetup() ?? {};
  return lastSetup.of(id).value?.setup ?? {};
}

/** Whether an assistant has the base that is loaded, so that switching to it needs no load. */
export function switchesAtOnce(id: string): boolean {
  if (!engine.value) return false;
  const setup = setupOf(id);
  const hasSameBase = baseKey(setup) === baseKey(loaded.value!.setup);
  return hasSameBase && needNoMerge(setup.lora) && !partsOf(setup).some(isGone);
}

/** Makes an assistant the active one, and loads its model if need be. Returns whether it worked. */
export function switchTo(id: string): Promise<boolean> {
  lastSwitch = lastSwitch
    .then(() => activate(id))
    .catch((error: unknown) => {
      notify(t.cannotUse(assistantName(id), explain(error)), { kind: "error" });
      return false;
    });
  return lastSwitch;
}

async function activate(id: string): Promise<boolean> {
  if (id === activeAssistantId.value) return true;
  const setup = setupOf(id);
  if (switchesAtOnce(id)) {
    isSwitching.value = true;
    const outcome = await switchOnBase(id, setup).finally(() => (isSwitching.value = false));
    if (outcome !== "needs-load") return outcome === "switched";
  }

  const isDefault = id === DEFAULT_ASSISTANT;
  const missingPart = partsOf(setup).find(isGone);
  if (missingPart && !isDefault) {
    const action = { label: t.useWithout, run: () => switchWithoutMissingParts(id) };
    notify(t.cannotUse(assistantName(id), t.partGone(missingPart.name)), { kind: "error", action });
    return false;
  }

  const followsSite = isDefault && !recalled(id);
  // Both change at once, so that the previous model never answers for this assistant.
  return batch(() => {
    activeAssistantId.value = id;
    return load(followsSite ? siteSetup : setup);
  });
}

function switchWithoutMissingParts(id: string): Promise<boolean> {
  lastSetup.of(id).value = { site: siteChoices(), setup: without(setupOf(id), isGone) };
  return switchTo(id);
}

/** Adds an assistant, with another's settings if `settingsFrom` names one. Returns its id. */
export function addAssistant(name: string, setup: Setup, settingsFrom?: string): string {
  const unstored = partsOf(setup).find((part) => !part.id);
  if (unstored) throw new Error(t.unstored(unstored.name));
  const id = newId();
  if (settingsFrom !== undefined) copySettings(settingsFrom, id);
  lastSetup.of(id).value = { site: siteChoices(), setup: asStored(setup) };
  assistants.value = [...assistants.value, { id, name }];
  return id;
}

/** Copies the active assistant, with changes to its setup, and switches to the copy. */
export async function createAssistant(name: string, changes: Setup = {}): Promise<boolean> {
  try {
    const original = activeAssistantId.value;
    const copy = addAssistant(name, { ...setupOf(original), ...changes }, original);
    return await switchTo(copy);
  } catch (error) {
    notify(explain(error), { kind: "error" });
    return false;
  }
}

export function renameAssistant(id: string, name: string): void {
  assistants.value = assistants.value.map((other) => (other.id === id ? { id, name } : other));
}

/** Takes an assistant off the list. Its settings are small, and stay so that this can be undone. */
export async function deleteAssistant(assistant: Assistant): Promise<void> {
  if (assistant.id === activeAssistantId.value) {
    const switched = await switchTo(DEFAULT_ASSISTANT);
    if (!switched) return;
  }
  assistants.value = assistants.value.filter(({ id }) => id !== assistant.id);

  function undo() {
    assistants.value = [...assistants.value, assistant];
  }
  notify(t.deleted(assistant.name), { action: { label: t.undo, run: undo } });
}
