// Loads a setup into the engine or changes a part of it, and publishes the outcome in `state.ts`.
import { batch } from "@preact/signals";
import {
  type Engine,
  type EngineInfo,
  type FileInfo,
  type LoadedLora,
  type LoadOptions,
  RwkvError,
} from "rwkv-web";
import { activeAssistantId } from "../storage/assistant-settings.js";
import {
  adaptersToMerge,
  applyAdapters,
  areMerged,
  loadLastAdapter,
  noteNewModel,
} from "./adapters.js";
import { needsLayout, withLayout } from "./layouts.js";
import { backend, fits } from "./memory.js";
import { endPython, python } from "./python.js";
import { readState } from "./request-start.js";
import {
  type Adapter,
  asStored,
  isGone,
  loadOptions,
  type Part,
  remember,
  type Setup,
  sourceOf,
} from "./setup.js";
import { siteChoices } from "./site.js";
import { engine, info, loaded, requestLora, requestState, status } from "./state.js";

/** A model up to this size stays until the next has loaded, so that a failure costs nothing. */
const MAX_STANDBY_BYTES = 256 << 20;

/** Aborts the load that is under way, when another begins. */
let currentLoad = new AbortController();
/** The tuned state that the engine itself starts from. */
let initialState: Part | undefined;

/**
 * Replaces the model for the assistant in use, and says whether it did. A failure goes to `status`.
 * A setup that is given as a function is worked out, downloads included, while Python starts.
 */
export async function load(wanted: Setup | (() => Promise<Setup>)): Promise<boolean> {
  currentLoad.abort();
  currentLoad = new AbortController();
  const { signal } = currentLoad;
  // Each is set as soon as it is known, for the report of a failure.
  let setup = typeof wanted === "function" ? undefined : wanted;
  let client: Engine | undefined;
  let file: FileInfo | undefined;
  batch(() => {
    engine.peek()?.interruptGenerate();
    engine.value = undefined;
    status.value = { phase: loaded.peek() ? "loading" : "starting", setup };
  });
  try {
    const starting = python().then((started) => {
      client = started;
      return started;
    });
    const preparing = typeof wanted === "function" ? wanted() : wanted;
    [client, setup] = await Promise.all([starting, preparing]);
    signal.throwIfAborted();
    status.value = { phase: "loading", setup };
    const merging = { ...setup, lora: adaptersToMerge(setup) };
    const options = await loadOptions(merging);
    const inspected = await inspectModel(client, setup.model, { ...options, signal });
    file = inspected?.result;

    if (mustUnloadFirst(client, setup, file)) await client.unload();
    await loadWithState(client, merging, {
      ...options,
      layout: inspected?.layout,
      backend,
      cache: false, // The page has stored what it could, and what the user wanted.
      signal,
      onProgress: (progress) => (status.value = { phase: "loading", setup, file, progress }),
    });
    signal.throwIfAborted();
    const lora = await applyAdapters(client, setup, signal);
    signal.throwIfAborted();
    requestLora.value = lora;
    setInitialState(setup.state);
    publishReady(client, setup, file);
    return true;
  } catch (error) {
    if (!signal.aborted) publishFailure(error, client, setup, file);
    return false;
  }
}

/** The model's header and layout. The starter has neither. */
async function inspectModel(client: Engine, part: Part | undefined, options: LoadOptions) {
  const { model, signal } = options;
  if (!model) return undefined;
  return withLayout(part, "model", (layout) => client.inspect(model, { layout, signal }));
}

/** A load has one `layout` for all of its files, so a state with its own is set afterwards. */
async function loadWithState(client: Engine, setup: Setup, options: LoadOptions) {
  const { state, lora = [] } = setup;
  const canShareLayout = !state || (!options.layout && !state.layout);
  if (canShareLayout) {
    try {
      await loadModel(client, lora, options);
      return;
    } catch (error) {
      if (!needsLayout(error) || !state || state.layout === null) throw error;
    }
  }
  await loadModel(client, lora, { ...options, state: undefined });
  await applyState(client, state);
}

async function loadModel(client: Engine, adapters: readonly Adapter[], options: LoadOptions) {
  await client.load(options);
  noteNewModel(adapters);
  // The last setup's LoRA went with its model, even if this one has the same fingerprint.
  if (requestLora.peek()) info.value = undefined;
  requestLora.value = undefined;
}

async function applyState(client: Engine, state: Part | undefined): Promise<void> {
  const source = state ? await sourceOf(state) : null;
  await withLayout(state, "state", (layout) => client.setState(source, { layout }));
}

/** Whether the engine's model must go before the next one comes. The starter has no `file`. */
function mustUnloadFirst(client: Engine, next: Setup, file: FileInfo | undefined): boolean {
  const heldBytes = client.info?.weightBytes ?? 0;
  if (heldBytes === 0) return false;
  if (!holdsLastModel(client)) return true;
  if (!file) return false;
  return heldBytes > MAX_STANDBY_BYTES || !fits(heldBytes + file.memory[next.quant ?? "none"]);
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
  activeAssistantId.value = before?.assistant ?? "";
  return load(before?.setup ?? {});
}

/** Replaces the adapters without loading the model again. Throws if one does not fit it. */
export async function setAdapters(lora: readonly Adapter[]): Promise<void> {
  await reloadIfOriginalMoved();
  return changeSetup({ lora }, async (client, setup, signal) => {
    requestLora.value = await applyAdapters(client, setup, signal);
  });
}

/** Replaces the tuned state without loading the model again. Throws if it does not fit. */
export function setTunedState(state: Part | undefined): Promise<void> {
  return changeSetup({ state }, async (client) => {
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
    info.value = infoWithLora(client);
    loaded.value = { ...before, assistant, setup: { ...before.setup, lora: adapters, state } };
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

/** Has `apply` make these changes in the engine. After a failure the setup stays as it was. */
async function changeSetup(
  changes: Setup,
  apply: (client: Engine, setup: Setup, signal: AbortSignal) => Promise<unknown>,
) {
  const client = engine.peek();
  const before = loaded.peek();
  if (!client || !before) throw new RwkvError("no-model", "Load a model first.");
  const { signal } = currentLoad;
  const setup = { ...before.setup, ...changes };
  client.interruptGenerate();
  batch(() => {
    engine.value = undefined;
    status.value = { phase: "loading", setup };
  });
  try {
    await apply(client, setup, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (isFatal(error)) return publishFailure(error, undefined, setup, before.file);
    publishReady(client, before.setup, before.file);
    throw error;
  }
  if (signal.aborted) return;
  publishReady(client, setup, before.file);
  remember(setup, siteChoices());
}

/** Tells the session of a failure that took the model away, so that it can offer a way back. */
export function reportFailure(error: unknown): void {
  if (engine.peek()) publishFailure(error, undefined, loaded.peek()?.setup, loaded.peek()?.file);
}

export function dismissFailure(): void {
  if (status.peek().phase === "ready") status.value = { phase: "ready" };
}

export function hasCode(error: unknown, ...codes: RwkvError["code"][]): error is RwkvError {
  return error instanceof RwkvError && codes.includes(error.code);
}

/** Whether the error has taken the engine's model with it. */
function isFatal(error: unknown): boolean {
  return hasCode(error, "device-lost", "runtime");
}

/** Whether the engine holds the model that was last ready, and that has not failed since. */
function holdsLastModel(client: Engine): boolean {
  return !!client.info && client.info.fingerprint === info.peek()?.fingerprint;
}

/** The engine's description, with the chat format and the warnings of the requests' LoRA. */
function infoWithLora(client: Engine): EngineInfo {
  const model = client.info!;
  const lora = requestLora.peek();
  if (!lora) return model;
  return {
    ...model,
    defaults: { ...model.defaults, ...lora.defaults },
    warnings: [...model.warnings, ...lora.warnings],
    warningParts: [...model.warningParts, ...lora.warningParts],
  };
}

function publishReady(client: Engine, setup: Setup, file?: FileInfo): void {
  document.documentElement.dataset.backend = client.info!.backend;
  batch(() => {
    loaded.value = { setup, file, assistant: activeAssistantId.value };
    info.value = infoWithLora(client);
    engine.value = client;
    status.value = { phase: "ready" };
  });
}

function publishFailure(cause: unknown, client?: Engine, setup?: Setup, file?: FileInfo): void {
  const error = cause instanceof Error ? cause : new Error(String(cause));
  // The engine, if the model from before the failed load is still in it.
  const survivor = client && holdsLastModel(client) && !isFatal(error) ? client : undefined;
  if (hasCode(error, "runtime")) endPython();
  if (!survivor) delete document.documentElement.dataset.backend;
  batch(() => {
    engine.value = survivor;
    if (!survivor) info.value = undefined;
    const assistant = activeAssistantId.value;
    status.value = { phase: survivor ? "ready" : "failed", error, setup, file, assistant };
    if (survivor) activeAssistantId.value = loaded.value!.assistant;
  });
}
