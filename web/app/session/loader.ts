// Loads a setup into the engine or changes a part of it. `outcome.ts` publishes how that ends.
import { batch } from "@preact/signals";
import { type Engine, type FileInfo, type LoadedLora, RwkvError } from "rwkv-web";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import {
  applyAdapters,
  areMerged,
  loadLastAdapter,
  mergedAdapters,
  needNoMerge,
  waysToMerge,
} from "./adapters.js";
import { backend, setBackend } from "./memory.js";
import { applyState, inspectModel, loadWithState, mustUnloadFirst } from "./model-load.js";
import { holdsLastModel, isFatal, noteBase, publishFailure, publishReady } from "./outcome.js";
import { python } from "./python.js";
import { readState } from "./request-start.js";
import {
  type Adapter,
  asStored,
  isGone,
  loadOptions,
  type Part,
  partsOf,
  remember,
  type Setup,
} from "./setup.js";
import { siteChoices } from "./site.js";
import { engine, loaded, requestLora, requestState, status } from "./state.js";
import { type Agreement, negotiate } from "./tabs/negotiation.js";
import { announce, otherTabs, type TabRecord, thisTab } from "./tabs/roster.js";
import { areSame, modelIdOf, weightsOf } from "./tabs/weights.js";

/** Aborts the load that is under way, when another begins. */
let currentLoad = new AbortController();
/** The tuned state that the engine itself starts from. */
let initialState: Part | undefined;

/**
 * Replaces the model for the assistant in use, and says whether it did. A failure goes to `status`.
 * A setup that is given as a function is worked out, downloads included, while Python starts.
 * @param mayAsk whether the user is asked what to do if other tabs have other weights.
 */
export async function load(
  wanted: Setup | ((signal: AbortSignal) => Promise<Setup>),
  { mayAsk = true } = {},
): Promise<boolean> {
  currentLoad.abort();
  currentLoad = new AbortController();
  const { signal } = currentLoad;
  // Each is set as soon as it is known, for the report of a failure.
  let setup = typeof wanted === "function" ? undefined : wanted;
  let client: Engine | undefined;
  let file: FileInfo | undefined;
  let agreement: Agreement | undefined;
  batch(() => {
    engine.value = undefined;
    status.value = { phase: loaded.peek() ? "loading" : "starting", setup };
  });
  try {
    const starting = python().then((started) => {
      client = started;
      return started;
    });
    const preparing = typeof wanted === "function" ? wanted(signal) : wanted;
    [client, setup] = await Promise.all([starting, preparing]);
    signal.throwIfAborted();
    status.value = { phase: "loading", setup };
    const header = await inspectModel(client, setup, signal);
    file = header.file;

    const opensOnStarter = !loaded.peek() && !setup.model; // It is too small to ask about.
    agreement = await negotiate(setup, file, { mayAsk: mayAsk && !opensOnStarter, signal });
    if (!agreement) return await giveUp(client);
    signal.throwIfAborted();
    client.interruptGenerate();
    const { merge } = agreement;
    const weights = weightsOf(setup, merge);
    const assistant = activeAssistantId.value;
    void announce({ ...weights, ...header, setup: asStored(setup), assistant, isReady: false });

    const merging = { ...setup, lora: merge };
    const options = await loadOptions(merging);
    if (mustUnloadFirst(client, setup, file)) await client.unload();
    await loadWithState(client, merging, {
      ...options,
      modelId: setup.model && modelIdOf(setup.model),
      layout: header.layout,
      backend,
      cache: false, // The page has stored what it could, and what the user wanted.
      signal,
      onProgress: (progress) => (status.value = { phase: "loading", setup, file, progress }),
    });
    noteBase({ base: weights.base, backend: weights.backend, layout: header.layout });
    signal.throwIfAborted();
    if (await mustPartFromOtherTabs(client, setup, signal)) return await load(setup, { mayAsk });
    const lora = await applyAdapters(client, setup, merge, signal);
    signal.throwIfAborted();
    requestLora.value = lora;
    setInitialState(setup.state);
    publishReady(client, setup, file);
    return true;
  } catch (error) {
    if (!signal.aborted) publishFailure(error, client, setup, file);
    return false;
  } finally {
    if (agreement?.conclude) await announce(thisTab()).then(agreement.conclude);
  }
}

/** Goes on without a setup that the user has cancelled: as before, or else as the other tabs do. */
async function giveUp(client: Engine): Promise<false> {
  const before = loaded.peek();
  if (before && holdsLastModel(client)) {
    keepBackendOf(thisTab());
    batch(() => {
      activeAssistantId.value = before.assistant;
      publishReady(client, before.setup, before.file);
    });
    return false;
  }
  const other = (await otherTabs()).find(({ setup }) => !partsOf(setup).some(isGone));
  keepBackendOf(other);
  await fallBack(other ?? { setup: {}, assistant: "" });
  return false;
}

function keepBackendOf(tab: TabRecord | undefined): void {
  if (tab && tab.backend !== backend) void setBackend(tab.backend);
}

/**
 * Whether a setup's adapters must be merged into weights that other tabs use as they are. If they
 * do, this throws for a last adapter that does not fit.
 */
async function mustPartFromOtherTabs(client: Engine, { lora = [] }: Setup, signal: AbortSignal) {
  if (areMerged(lora) || !(await sharesWeights())) return false;
  if (lora.length > 0) await loadLastAdapter(client, lora, signal);
  return !needNoMerge(lora);
}

async function sharesWeights(): Promise<boolean> {
  return (await otherTabs()).some((tab) => areSame(tab, thisTab()));
}

function setInitialState(state: Part | undefined): void {
  initialState = state;
  requestState.value = undefined;
}

/** Loads what the user chose, and opens on it next time. */
export async function choose(setup: Setup): Promise<boolean> {
  const done = await load(setup);
  if (done) remember(setup, siteChoices());
  return done;
}

/** Gives up a load for the model before it, with its assistant, or else for the starter. */
export function fallBack(before = loaded.peek()): Promise<boolean> {
  activeAssistantId.value = existingAssistantId(before?.assistant);
  return load(before?.setup ?? {}, { mayAsk: false });
}

/**
 * Replaces the adapters, and says whether it did. Throws if one does not fit the model. That is not
 * loaded again, unless other tabs need it as it is.
 */
export async function setAdapters(lora: readonly Adapter[]): Promise<boolean> {
  await reloadIfOriginalMoved();
  const client = engine.peek();
  const wanted = { ...loaded.peek()?.setup, lora };
  if (client && (await mustPartFromOtherTabs(client, wanted, currentLoad.signal))) {
    return choose(wanted);
  }
  const isShared = await sharesWeights();
  const merge = isShared ? lora.slice(0, mergedAdapters().length) : waysToMerge(wanted)[0]!;
  return chooseChange({ lora }, async (client, setup, signal) => {
    requestLora.value = await applyAdapters(client, setup, merge, signal);
  });
}

/** Sends the last adapter with each request from now on. Replies that are under way end first. */
export async function unmergeLastAdapter(): Promise<void> {
  await changeSetup({}, async (client, setup, signal) => {
    const merge = setup.lora?.slice(0, -1) ?? [];
    requestLora.value = await applyAdapters(client, setup, merge, signal);
  });
}

/** Replaces the tuned state without loading the model again. Throws if it does not fit. */
export function setTunedState(state: Part | undefined): Promise<boolean> {
  return chooseChange({ state }, async (client) => {
    await applyState(client, state);
    setInitialState(state);
  });
}

/**
 * Switches to an assistant on the same base. Replies that are under way are not disturbed.
 * It gives "needs-load", and changes nothing, if the assistant's adapter can only be merged.
 */
export async function switchOnBase(assistant: string, { lora: adapters = [], state }: Setup) {
  const client = engine.peek()!;
  const before = loaded.peek()!;
  let lora: LoadedLora | undefined;
  if (!areMerged(adapters)) {
    lora = await loadLastAdapter(client, adapters, currentLoad.signal);
    if (!lora) return "needs-load";
  }
  let start: Uint8Array | undefined;
  if (!isInitialState(state)) start = await readState(client, state);
  const hasModelChanged = loaded.peek() !== before || !engine.peek();
  if (hasModelChanged) return "overtaken";
  batch(() => {
    activeAssistantId.value = assistant;
    requestState.value = start;
    requestLora.value = lora;
    publishReady(client, { ...before.setup, lora: adapters, state }, before.file);
  });
  return "switched";
}

function isInitialState(state: Part | undefined): boolean {
  if (!state) return !initialState;
  return state.id !== undefined && state.id === initialState?.id;
}

/** Adapters are merged from the model's file. If a picked one has moved, its copy takes over. */
async function reloadIfOriginalMoved(): Promise<void> {
  const setup = loaded.peek()?.setup;
  const original = setup?.model?.sources?.[0];
  if (!setup?.model || !(original instanceof Blob) || isGone(setup.model)) return;
  try {
    await original.slice(0, 1).arrayBuffer();
  } catch {
    await load({ ...setup, model: asStored(setup).model });
  }
}

type Apply = (client: Engine, setup: Setup, signal: AbortSignal) => Promise<unknown>;

/** Makes a change that the user chose, at once, and opens with it next time. */
async function chooseChange(changes: Setup, apply: Apply): Promise<boolean> {
  engine.peek()?.interruptGenerate();
  const done = await changeSetup(changes, apply);
  if (done) remember(loaded.peek()!.setup, siteChoices());
  return done;
}

/** Has `apply` make these changes in the engine. After a failure the setup stays as it was. */
async function changeSetup(changes: Setup, apply: Apply): Promise<boolean> {
  const client = engine.peek();
  const before = loaded.peek();
  if (!client || !before) throw new RwkvError("no-model", "Load a model first.");
  const { signal } = currentLoad;
  const setup = { ...before.setup, ...changes };
  batch(() => {
    engine.value = undefined;
    status.value = { phase: "loading", setup };
  });
  try {
    await apply(client, setup, signal);
  } catch (error) {
    if (signal.aborted) return false;
    if (isFatal(error) || !client.info) {
      publishFailure(error, undefined, setup, before.file);
      return false;
    }
    publishReady(client, before.setup, before.file);
    throw error;
  }
  if (signal.aborted) return false;
  publishReady(client, setup, before.file);
  return true;
}
