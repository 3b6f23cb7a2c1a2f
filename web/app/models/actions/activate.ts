// Putting a model, an adapter, a state or a vocabulary to use, and taking it out of use.
// A function here that returns a boolean says whether it worked. If not, the user has been told why.
import type { Quant } from "rwkv-web";
import {
  download,
  type Item,
  type ItemSpec,
  removeItem,
  updateItem,
} from "../../../downloads/index.js";
import { explain } from "../../errors/explain.js";
import { findItem } from "../../library/index.js";
import { partName } from "../../session/description.js";
import { needsLayout } from "../../session/layouts.js";
import { choose, load, setAdapters, setTunedState } from "../../session/loader.js";
import { switchBackend } from "../../session/memory.js";
import { dismissFailure, hasCode } from "../../session/outcome.js";
import {
  type Adapter,
  adaptersKey,
  asLastUsed,
  baseKey,
  forget,
  type Part,
  partsOf,
  remember,
  type Setup,
  setupKey,
  without,
} from "../../session/setup.js";
import { siteSetup } from "../../session/site-files.js";
import { siteChoices } from "../../session/site.js";
import { crashedOn, openingSetup } from "../../session/start.js";
import { engine, loaded, status } from "../../session/state.js";
import { mayStopTuning } from "../../session/tuning-lock.js";
import { activeAssistantId, DEFAULT_ASSISTANT } from "../../storage/assistant-settings.js";
import { isMisfiledModel } from "../../storage/migrations.js";
import { notify } from "../../ui/index.js";
import { showDialog, showOpenFailure } from "../dialog-state.js";
import { t } from "../strings.js";

/** Picked files that are to be copied into the library once they have worked. */
const pendingCopies = new WeakMap<Part, { spec: ItemSpec; picked: readonly File[] }>();

function currentSetup(): Setup {
  return loaded.value?.setup ?? {};
}

/** A setup's model, as a sentence names it. */
export function modelNameOf(setup: Setup | undefined): string {
  return setup?.model ? partName(setup.model) : t.theStarter;
}

/** Whether the library's item with this id is part of the loaded model. */
export function isInUse(id: string): boolean {
  return engine.value !== undefined && partsOf(currentSetup()).some((part) => part.id === id);
}

/** Loads a model, or adds an adapter, a state or a vocabulary to the one that is loaded. */
export function activate(spec: ItemSpec, part: Part = { id: spec.id, name: spec.name }) {
  // With null, the user is asked for the layout if the file does not show it.
  if (spec.kind === "model" || spec.kind === "state") part.layout = spec.layout ?? null;
  switch (spec.kind) {
    case "model": {
      const vocabulary = findItem(spec.vocabulary);
      const tokenizer = vocabulary && { id: vocabulary.id, name: vocabulary.name };
      return switchModel({ model: part, quant: spec.quant, loraAlpha: spec.alpha, tokenizer });
    }
    case "adapter":
      return applyAdapter({ part, alpha: spec.alpha });
    case "state":
      return applyState(part);
    case "vocabulary":
      return loadSetup({ ...currentSetup(), tokenizer: part });
  }
}

/** The same for picked files. They are read where they lie, so full storage cannot stop them. */
export function activatePicked(spec: ItemSpec, picked: readonly File[], keepCopy: boolean) {
  const identity = keepCopy ? { id: spec.id } : { idOfCopy: spec.id };
  const part: Part = { ...identity, name: spec.name, sources: picked };
  if (keepCopy) pendingCopies.set(part, { spec, picked });
  const stored = findItem(spec.id);
  if (stored && isMisfiledModel(stored, spec.kind)) {
    updateItem(spec.id, { kind: spec.kind }).catch(() => undefined);
  }
  return activate(spec, part);
}

/** Loads a model with the adapters and the state that it last had, unless those no longer fit. */
export async function switchModel(modelAlone: Setup): Promise<boolean> {
  if (!(await mayStopTuning())) return false;
  const setup = asLastUsed(modelAlone);
  if (await loadSetup(setup)) return true;

  const additionsMayBeAtFault = setup !== modelAlone && hasCode(status.peek().error, "file");
  if (!additionsMayBeAtFault) return false;
  const loadedAlone = await loadSetup(modelAlone);
  if (loadedAlone) notify(t.additionsDropped(modelNameOf(modelAlone)));
  return loadedAlone;
}

/** Loads a setup as the user's choice, which the next visit opens with. */
export async function loadSetup(setup: Setup): Promise<boolean> {
  if (!(await mayStopTuning())) return false;
  crashedOn.value = undefined;
  if (!(await choose(setup))) {
    askForWhatIsMissing(setup);
    return false;
  }
  const vocabulary = typeof setup.tokenizer === "object" ? setup.tokenizer : undefined;
  recordUse(setup.model, {
    quant: setup.quant,
    vocabulary: vocabulary?.id,
    alpha: setup.loraAlpha,
  });
  recordUse(vocabulary);
  return true;
}

/** Turns a failed load into a question, if it only lacked an unmerged LoRA's alpha or a layout. */
function askForWhatIsMissing(setup: Setup): void {
  const { error, file } = status.peek();
  if (hasCode(error, "lora-alpha") && file?.needsLoraAlpha && setup.loraAlpha === undefined) {
    dismissFailure();
    showDialog({ type: "model-alpha", setup });
  } else if (needsLayout(error) && setup.model && !file) {
    dismissFailure();
    showDialog({ type: "layout", part: setup.model, retry: () => loadSetup(setup) });
  }
}

/** Changes the back end without reloading the page, which would lose picked files. */
export async function loadOnBackend(backend: "cpu" | "auto", setup: Setup | undefined) {
  if (!(await mayStopTuning())) return false;
  await switchBackend(backend);
  return setup ? loadSetup(setup) : load(openingSetup);
}

/** Loads what the site publishes. The default assistant then follows the site's changes again. */
export async function loadSiteModel(): Promise<boolean> {
  if (!(await mayStopTuning())) return false;
  crashedOn.value = undefined;
  if (!(await load(siteSetup))) return false;
  if (activeAssistantId.value === DEFAULT_ASSISTANT) forget();
  else remember(currentSetup(), siteChoices());
  return true;
}

export function requantise(quant: Quant): Promise<boolean> {
  return loadSetup({ ...currentSetup(), quant });
}

async function applyState(part: Part): Promise<boolean> {
  if (!(await mayStopTuning())) return false;
  try {
    if (!(await setTunedState(part))) return false;
  } catch (error) {
    if (needsLayout(error)) showDialog({ type: "layout", part, retry: () => applyState(part) });
    else showOpenFailure(error);
    return false;
  }
  recordUse(part);
  return true;
}

/**
 * Adds an adapter, or changes the alpha or strength of one that is in use. Another file with the same
 * name is replaced unless `keepNamesake` is set, since a trainer writes each run under one name.
 */
export async function applyAdapter(adapter: Adapter, keepNamesake = false): Promise<boolean> {
  if (!(await mayStopTuning())) return false;
  const adapters = currentSetup().lora ?? [];
  const name = givenName(adapter.part);
  const namesakes = adapters.filter(({ part }) => givenName(part) === name);
  const itself = namesakes.find(({ part }) => part.id === adapter.part.id);
  const namesake = itself || keepNamesake ? undefined : namesakes[0];
  const replaced = itself ?? namesake;
  const next = replaced
    ? adapters.with(adapters.indexOf(replaced), adapter)
    : [...adapters, adapter];

  try {
    if (!(await setAdapters(next))) return false;
  } catch (error) {
    if (hasCode(error, "lora-alpha")) showDialog({ type: "alpha", adapter });
    else showOpenFailure(error);
    return false;
  }
  recordUse(adapter.part, { alpha: adapter.alpha });
  if (namesake) {
    const action = { label: t.useBoth, run: () => applyAdapter(namesake, true) };
    notify(t.adapterReplaced(name), { action });
  }
  return true;
}

/** A part's name as its file or the user gave it, without the number that tells namesakes apart. */
function givenName(part: Part): string {
  return findItem(part.id)?.name ?? part.name;
}

/** Puts a setup to use, and loads its model only if that is not the one in use. */
export async function applySetup(setup: Setup): Promise<boolean> {
  if (!engine.value || baseKey(setup) !== baseKey(currentSetup())) return loadSetup(setup);
  if (!(await mayStopTuning())) return false;
  const hasAdapters = adaptersKey(setup.lora) === adaptersKey(currentSetup().lora);
  if (!hasAdapters && !(await succeeds(setAdapters(setup.lora ?? [])))) return false;
  return setupKey(setup) === setupKey(currentSetup()) || succeeds(setTunedState(setup.state));
}

/** Takes one part out of the loaded setup. Without its model, the starter is loaded. */
export async function deactivate(part: Part): Promise<boolean> {
  if (!(await mayStopTuning())) return false;
  const setup = currentSetup();
  const remaining = without(setup, (other) => other === part);
  if (part === setup.state) return succeeds(setTunedState(undefined));
  if (part === setup.model || part === setup.tokenizer) return loadSetup(remaining);
  return succeeds(setAdapters(remaining.lora ?? []));
}

/** Deletes an item from the library. The engine goes on reading files, so it first stops using it. */
export async function deleteItem(item: Item): Promise<void> {
  const part = partsOf(currentSetup()).find(({ id }) => id === item.id);
  if (part && engine.value && !(await deactivate(part))) return;
  try {
    await removeItem(item);
  } catch (error) {
    showDialog({ type: "error", title: t.deleteName(item.name), error });
  }
}

export function renameItem({ id }: Item, name: string): Promise<void> {
  return updateItem(id, { name }).catch(showOpenFailure);
}

/** Notes in the library how a part was just used, and stores it if it was waiting to be copied. */
function recordUse(part: Part | undefined, choices: Partial<Item> = {}): void {
  if (!part?.id) return;
  if (part.layout) choices = { ...choices, layout: part.layout };
  updateItem(part.id, choices).catch(() => undefined); // Only a convenience would be lost.
  const copy = pendingCopies.get(part);
  if (!copy) return;
  pendingCopies.delete(part);
  download({ ...copy.spec, ...choices }, copy.picked).catch((error: unknown) => {
    notify(`${t.notKept(part.name)} ${explain(error)}`, { kind: "error" });
  });
}

/** Waits for a change to the loaded model, and shows its failure in a dialog. */
async function succeeds(change: Promise<boolean>): Promise<boolean> {
  try {
    return await change;
  } catch (error) {
    showOpenFailure(error);
    return false;
  }
}
