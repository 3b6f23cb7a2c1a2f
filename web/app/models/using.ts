// Putting a model, an adapter, a state or a vocabulary to use, and taking it out of use.
import type { Quant } from "rwkv-web";
import {
  download,
  type Item,
  type ItemSpec,
  removeItem,
  updateItem,
} from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import {
  choose,
  dismissFailure,
  hasCode,
  load,
  setAdapters,
  setTunedState,
} from "../session/loading.js";
import { needsLayout } from "../session/layouts.js";
import { switchBackend } from "../session/memory.js";
import {
  type Adapter,
  asLastUsed,
  forget,
  type Part,
  partsOf,
  remember,
  type Setup,
  without,
} from "../session/setup.js";
import { siteChoices } from "../session/site.js";
import { siteSetup } from "../session/site-files.js";
import { crashedOn, openingSetup } from "../session/start.js";
import { engine, loaded, status } from "../session/state.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { notify } from "../ui/index.js";
import { explain } from "../errors/explain.js";
import { prompt } from "./prompt.js";
import { t } from "./strings.js";

/** Picked files that go into the library once they have worked, which may take several tries. */
const uncopied = new WeakMap<Part, { described: ItemSpec; picked: readonly File[] }>();

const currentSetup = (): Setup => loaded.value?.setup ?? {};

export function nameOfSetup(setup: Setup | undefined): string {
  return setup?.model?.name ?? t.theStarter;
}

export function isInUse(id: string): boolean {
  return !!engine.value && partsOf(currentSetup()).some((part) => part.id === id);
}

/** Says whether it is now in use. If not, the failure is shown or the missing alpha asked for. */
export function putToUse(what: ItemSpec, part: Part = { id: what.id, name: what.name }) {
  if (what.kind === "model" || what.kind === "state") part.layout = what.layout ?? null;
  switch (what.kind) {
    case "model": {
      const vocabulary = findItem(what.vocabulary);
      const tokenizer = vocabulary && { id: vocabulary.id, name: vocabulary.name };
      return switchModel({ model: part, quant: what.quant, loraAlpha: what.alpha, tokenizer });
    }
    case "adapter":
      return applyAdapter({ part, alpha: what.alpha });
    case "state":
      return applyState(part);
    case "vocabulary":
      return loadSetup({ ...currentSetup(), tokenizer: part });
  }
}

/** Picked files run from where they lie, so that storage is never in their way. */
export function runPicked(described: ItemSpec, picked: readonly File[], kept: boolean) {
  const part = { id: kept ? described.id : undefined, name: described.name, sources: picked };
  if (kept) uncopied.set(part, { described, picked });
  const { id, kind } = described; // The first release could file a model as an adapter.
  if (kind === "model" && findItem(id)) updateItem(id, { kind }).catch(() => undefined);
  return putToUse(described, part);
}

/** With the adapters and the state that it last had, unless those no longer fit it. */
export async function switchModel(bare: Setup): Promise<boolean> {
  const setup = asLastUsed(bare);
  if (await loadSetup(setup)) return true;
  if (setup === bare || !hasCode(status.peek().error, "file")) return false;
  const done = await loadSetup(bare);
  if (done) notify(t.additionsDropped(nameOfSetup(bare)));
  return done;
}

export async function loadSetup(setup: Setup): Promise<boolean> {
  crashedOn.value = undefined;
  if (!(await choose(setup))) {
    const { error, file } = status.peek();
    if (hasCode(error, "lora-alpha") && file?.needsLoraAlpha && setup.loraAlpha === undefined) {
      dismissFailure();
      prompt.value = { type: "model-alpha", setup };
    } else if (needsLayout(error) && setup.model && !file) {
      dismissFailure();
      prompt.value = { type: "layout", part: setup.model, retry: () => loadSetup(setup) };
    }
    return false;
  }
  const vocabulary = typeof setup.tokenizer === "object" ? setup.tokenizer : undefined;
  keep(setup.model, { quant: setup.quant, vocabulary: vocabulary?.id, alpha: setup.loraAlpha });
  keep(vocabulary);
  return true;
}

/** With no reload, which would lose picked files and any chat that storage has refused. */
export async function moveTo(backend: "cpu" | "auto", setup: Setup | undefined): Promise<boolean> {
  await switchBackend(backend);
  return setup ? loadSetup(setup) : load(openingSetup);
}

/** The default assistant then follows the site again. */
export async function loadSiteModel(): Promise<boolean> {
  crashedOn.value = undefined;
  if (!(await load(siteSetup))) return false;
  if (activeAssistantId.value) remember(currentSetup(), siteChoices());
  else forget();
  return true;
}

export function requantise(quant: Quant): Promise<boolean> {
  return loadSetup({ ...currentSetup(), quant });
}

async function applyState(part: Part): Promise<boolean> {
  try {
    await setTunedState(part);
  } catch (error) {
    if (!needsLayout(error)) return refuse(error);
    prompt.value = { type: "layout", part, retry: () => applyState(part) };
    return false;
  }
  keep(part);
  return true;
}

/** Adds an adapter, or changes one that is there. A trainer writes again under the same name. */
export async function applyAdapter(adapter: Adapter, beside = false): Promise<boolean> {
  const lora = [...(currentSetup().lora ?? [])];
  const { id, name } = adapter.part;
  const same = lora.findIndex(({ part }) => part.id === id && part.name === name);
  const index = same >= 0 || beside ? same : lora.findIndex(({ part }) => part.name === name);
  const replaced = same < 0 && lora[index];
  lora[index < 0 ? lora.length : index] = adapter;
  try {
    await setAdapters(lora);
  } catch (error) {
    if (!hasCode(error, "lora-alpha")) return refuse(error);
    prompt.value = { type: "alpha", adapter };
    return false;
  }
  keep(adapter.part, { alpha: adapter.alpha });
  if (replaced) {
    const action = { label: t.useBoth, run: () => applyAdapter(replaced, true) };
    notify(t.adapterReplaced(name), { action });
  }
  return true;
}

export function stopUsing(part: Part): Promise<boolean> {
  const before = currentSetup();
  const after = without(before, (other) => other === part);
  if (part === before.state) return shown(setTunedState(undefined));
  if (part === before.model || part === before.tokenizer) return loadSetup(after);
  return shown(setAdapters(after.lora ?? []));
}

/** The engine goes on reading a model's files, so they are taken out of use first. */
export async function deleteStored(item: Item): Promise<void> {
  const part = partsOf(currentSetup()).find(({ id }) => id === item.id);
  if (part && engine.value) await stopUsing(part);
  await removeItem(item).catch((error: unknown) => {
    prompt.value = { type: "problem", title: t.deleteName(item.name), error };
  });
}

export async function rename({ id }: Item, name: string): Promise<void> {
  await updateItem(id, { name }).catch(refuse);
  const now = loaded.value;
  const part = now && partsOf(now.setup).find((each) => each.id === id);
  if (!part) return;
  part.name = name;
  loaded.value = { ...now };
  remember(now.setup, siteChoices());
}

/** Follows a part's first success, or a change in how it is used, which the library remembers. */
function keep(part: Part | undefined, choices: Partial<Item> = {}): void {
  if (!part?.id) return;
  if (part.layout) choices = { ...choices, layout: part.layout };
  updateItem(part.id, choices).catch(() => undefined); // Only a convenience is lost.
  const copy = uncopied.get(part);
  if (!copy) return;
  uncopied.delete(part);
  download({ ...copy.described, ...choices }, copy.picked).catch((error: unknown) => {
    notify(`${t.notKept(part.name)} ${explain(error)}`, { kind: "error" });
  });
}

function shown(change: Promise<void>): Promise<boolean> {
  return change.then(() => true, refuse);
}

function refuse(error: unknown): false {
  prompt.value = { type: "problem", title: t.cannotOpen, error };
  return false;
}
