// Making, switching, renaming and deleting assistants.
import { batch, signal } from "@preact/signals";
import { explain } from "../errors/explain.js";
import { systemPrompt } from "../options/reply-options.js";
import { needNoMerge } from "../session/adapters.js";
import { assistantName } from "../session/assistant-name.js";
import { partName } from "../session/description.js";
import { load, switchOnBase } from "../session/loader.js";
import {
  asStored,
  baseKey,
  isGone,
  lastSetup,
  type Part,
  partsOf,
  type Setup,
  without,
} from "../session/setup.js";
import { siteSetup, storedSiteSetup } from "../session/site-files.js";
import { siteChoices } from "../session/site.js";
import { recalled } from "../session/start.js";
import { engine, loaded } from "../session/state.js";
import { mayStopTuning } from "../session/tuning-lock.js";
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

/** The files that an assistant needs and this browser no longer has. The default one needs none. */
export function missingPartsOf(id: string): Part[] {
  if (id === DEFAULT_ASSISTANT || id === loaded.value?.assistant) return [];
  return partsOf(setupOf(id)).filter(isGone);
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

  const [missingPart] = missingPartsOf(id);
  if (missingPart) {
    const action = { label: t.useWithout, run: () => switchWithoutMissingParts(id) };
    notify(t.cannotUse(assistantName(id), t.partGone(partName(missingPart))), {
      kind: "error",
      action,
    });
    return false;
  }

  if (!(await mayStopTuning())) return false;
  const followsSite = id === DEFAULT_ASSISTANT && !recalled(id);
  // Both change at once, so that the previous model never answers for this assistant.
  return batch(() => {
    activeAssistantId.value = id;
    return load(followsSite ? siteSetup : setup);
  });
}

export function switchWithoutMissingParts(id: string): Promise<boolean> {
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
  assistants.value = [...assistants.value, { id, name: unusedName(name, id) }];
  return id;
}

/** The name itself or, if another assistant has it, the name with a number: "Poet (2)". */
function unusedName(name: string, ownId: string): string {
  const ids = [DEFAULT_ASSISTANT, ...assistants.value.map(({ id }) => id)];
  const taken = ids.filter((id) => id !== ownId).map(assistantName);
  let candidate = name;
  for (let number = 2; taken.includes(candidate); number++) candidate = `${name} (${number})`;
  return candidate;
}

/** Copies the active assistant, with any changes, and switches to the copy. */
export async function createAssistant(
  name: string,
  changes: { setup?: Setup; system?: string } = {},
): Promise<boolean> {
  try {
    const original = activeAssistantId.value;
    const copy = addAssistant(name, changes.setup ?? setupOf(original), original);
    if (changes.system !== undefined) systemPrompt.of(copy).value = changes.system;
    return await switchTo(copy);
  } catch (error) {
    notify(explain(error), { kind: "error" });
    return false;
  }
}

export function renameAssistant(id: string, name: string): void {
  const renamed = { id, name: unusedName(name, id) };
  assistants.value = assistants.value.map((other) => (other.id === id ? renamed : other));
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
