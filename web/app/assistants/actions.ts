// Making assistants, and going from one to another.
import { batch } from "@preact/signals";
import { newId } from "../storage/ids.js";
import { explain } from "../errors/explain.js";
import { assistantName } from "../session/assistant-name.js";
import { load, switchState } from "../session/loading.js";
import {
  asStored,
  isGone,
  lastSetup,
  partsOf,
  type Setup,
  weightsKey,
  without,
} from "../session/setup.js";
import { siteChoices } from "../session/site.js";
import { siteSetup, storedSiteSetup } from "../session/site-files.js";
import { recalled } from "../session/start.js";
import { engine, loaded } from "../session/state.js";
import {
  activeAssistantId,
  type Assistant,
  assistants,
  copySettings,
} from "../storage/assistant-settings.js";
import { notify } from "../ui/index.js";
import { t } from "./strings.js";

/** The default one has the site's until it has chosen. */
export function setupOf(id: string): Setup {
  if (id === loaded.value?.assistant) return loaded.value.setup;
  return (id ? lastSetup.of(id).value?.setup : (recalled(id) ?? storedSiteSetup())) ?? {};
}

export function switchesAtOnce(id: string): boolean {
  const setup = setupOf(id);
  return (
    !!engine.value &&
    weightsKey(loaded.value!.setup) === weightsKey(setup) &&
    !partsOf(setup).some(isGone)
  );
}

let turn: Promise<unknown> = Promise.resolve();

/** Loads its model, if that is another. Says whether the assistant is now in use. */
export function switchTo(id: string): Promise<boolean> {
  const done = turn
    .then(() => change(id))
    .catch((error: unknown) => {
      notify(t.cannotUse(assistantName(id), explain(error)), { kind: "error" });
      return false;
    });
  return (turn = done);
}

async function change(id: string): Promise<boolean> {
  if (id === activeAssistantId.value) return true;
  const setup = setupOf(id);
  if (switchesAtOnce(id)) {
    await switchState(id, setup.state);
    return id === activeAssistantId.value;
  }
  const gone = id && partsOf(setup).find(isGone);
  if (gone) {
    const action = { label: t.useWithout, run: () => switchWithout(id, without(setup, isGone)) };
    notify(t.cannotUse(assistantName(id), t.partGone(gone.name)), { kind: "error", action });
    return false;
  }
  // Together, so that no message is sent to this assistant and answered by the model before.
  return batch(() => {
    activeAssistantId.value = id;
    return load(id || recalled(id) ? setup : siteSetup);
  });
}

function switchWithout(id: string, setup: Setup): Promise<boolean> {
  lastSetup.of(id).value = { site: siteChoices(), setup };
  return switchTo(id);
}

/** Gives its id. It has the settings of `like`, or else none. */
export function addAssistant(name: string, setup: Setup, like?: string): string {
  const unstored = partsOf(setup).find(({ id }) => !id);
  if (unstored) throw new Error(t.unstored(unstored.name));
  const id = newId();
  if (like !== undefined) copySettings(like, id);
  lastSetup.of(id).value = { site: siteChoices(), setup: asStored(setup) };
  assistants.value = [...assistants.value, { id, name }];
  return id;
}

/** A copy of the one in use, but for `changes`, which then takes its place. */
export async function createAssistant(name: string, changes: Setup = {}): Promise<boolean> {
  try {
    const setup = { ...setupOf(activeAssistantId.value), ...changes };
    return await switchTo(addAssistant(name, setup, activeAssistantId.value));
  } catch (error) {
    notify(explain(error), { kind: "error" });
    return false;
  }
}

export function renameAssistant(id: string, name: string): void {
  assistants.value = assistants.value.map((each) => (each.id === id ? { id, name } : each));
}

/** Its settings are small, and stay for an undo. */
export async function deleteAssistant(assistant: Assistant): Promise<void> {
  if (assistant.id === activeAssistantId.value && !(await switchTo(""))) return;
  assistants.value = assistants.value.filter(({ id }) => id !== assistant.id);
  const undo = () => (assistants.value = [...assistants.value, assistant]);
  notify(t.deleted(assistant.name), { action: { label: t.undo, run: undo } });
}
