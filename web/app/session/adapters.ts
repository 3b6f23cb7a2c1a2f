// How a setup's adapters reach the engine. Merged into the model they run fastest. But where
// assistants or tabs share a base, the last one goes with each request, so that one copy of the
// weights serves them all.
import { type Engine, type LoadedLora, RwkvError } from "rwkv-web";
import { activeAssistantId, assistants, DEFAULT_ASSISTANT } from "../storage/assistant-settings.js";
import { type Adapter, adaptersKey, baseKey, lastSetup, loraOptions, type Setup } from "./setup.js";
import { storedSiteSetup } from "./site-files.js";

/** How many LoRAs stay in memory for switching back to. */
const MAX_LOADED_LORAS = 6;

/** The adapters that are part of the engine's model. */
let merged: readonly Adapter[] = [];
/** The engine's LoRAs for requests, by adapter, least recently used first. */
const loadedLoras = new Map<string, LoadedLora>();
/** The adapters that the engine can only merge. */
const mergeOnly = new Set<string>();

export function mergedAdapters(): readonly Adapter[] {
  return merged;
}

/** Notes that the engine has loaded a model with these adapters. Its earlier LoRAs are gone. */
export function noteNewModel(adapters: readonly Adapter[]): void {
  merged = adapters;
  loadedLoras.clear();
}

/** Each list of a setup's adapters that could be merged. The best for this assistant comes first. */
export function waysToMerge(setup: Setup): (readonly Adapter[])[] {
  const { lora = [] } = setup;
  if (!canGoWithRequests(lora)) return [lora];
  const allButLast = lora.slice(0, -1);
  return isBaseShared(setup) ? [allButLast, lora] : [lora, allButLast];
}

/** Whether the last of these adapters can go with each request, as far as is known. */
export function canGoWithRequests(adapters: readonly Adapter[]): boolean {
  return adapters.length > 0 && !mergeOnly.has(adaptersKey(adapters.slice(-1)));
}

/** Whether another assistant has this setup's base with other adapters. */
function isBaseShared(setup: Setup): boolean {
  const ids = [DEFAULT_ASSISTANT, ...assistants.value.map(({ id }) => id)];
  const others = ids.filter((id) => id !== activeAssistantId.value).map(lastSetupOf);
  return others.some(
    (other) =>
      baseKey(other) === baseKey(setup) && adaptersKey(other.lora) !== adaptersKey(setup.lora),
  );
}

function lastSetupOf(assistant: string): Setup {
  return lastSetup.of(assistant).value?.setup ?? storedSiteSetup() ?? {};
}

export function areMerged(adapters: readonly Adapter[] = []): boolean {
  return adaptersKey(adapters) === adaptersKey(merged);
}

/** Whether these adapters need no change to the model, as far as is known without reading them. */
export function needNoMerge(adapters: readonly Adapter[] = []): boolean {
  if (areMerged(adapters)) return true;
  return areMerged(adapters.slice(0, -1)) && canGoWithRequests(adapters);
}

/** The last of these adapters as a LoRA for requests, unless the engine can only merge it. */
export async function loadLastAdapter(
  client: Engine,
  adapters: readonly Adapter[],
  signal?: AbortSignal,
): Promise<LoadedLora | undefined> {
  const last = adapters.slice(-1);
  const key = adaptersKey(last);
  // Without an id, only the name would tell a file from the next run of its trainer.
  let lora = last[0]?.part.id ? loadedLoras.get(key) : undefined;
  if (!lora) {
    const [options] = await loraOptions(last);
    try {
      lora = await client.loadLora(options!, { signal });
    } catch (error) {
      if (!(error instanceof RwkvError) || error.reason !== "unsupported") throw error;
      mergeOnly.add(key);
      return undefined;
    }
    signal?.throwIfAborted();
  }
  keepLoaded(client, key, lora);
  return lora;
}

function keepLoaded(client: Engine, key: string, lora: LoadedLora): void {
  loadedLoras.delete(key);
  loadedLoras.set(key, lora);
  if (loadedLoras.size <= MAX_LOADED_LORAS) return;
  const [oldestKey, oldest] = loadedLoras.entries().next().value!;
  loadedLoras.delete(oldestKey);
  client.unloadLora(oldest).catch(() => undefined); // It fails only if the model is gone too.
}

/**
 * Gives the engine a setup's adapters. Returns the LoRA that each request must then name.
 * @param merge one of the setup's `waysToMerge`.
 */
export async function applyAdapters(
  client: Engine,
  setup: Setup,
  merge: readonly Adapter[],
  signal: AbortSignal,
): Promise<LoadedLora | undefined> {
  const { lora: adapters = [] } = setup;
  const leavesOneOut = merge.length < adapters.length;
  const lora = leavesOneOut ? await loadLastAdapter(client, adapters, signal) : undefined;
  const wanted = lora ? adapters.slice(0, -1) : adapters;
  const isInPlace =
    wanted.length === merged.length && wanted.every((adapter, index) => adapter === merged[index]);
  if (!isInPlace) {
    await client.setLora(await loraOptions(wanted), { signal });
    merged = wanted;
  }
  return lora;
}
