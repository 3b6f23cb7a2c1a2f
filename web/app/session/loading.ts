// Changing what the engine holds, and what is left when that fails.
import { batch } from "@preact/signals";
import { type Engine, type FileInfo, RwkvError } from "rwkv-web";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { backend, fits } from "./memory.js";
import { endPython, python } from "./python.js";
import {
  type Adapter,
  asStored,
  isGone,
  loadOptions,
  loraOptions,
  type Part,
  remember,
  type Setup,
  sourcesOf,
} from "./setup.js";
import { siteChoices } from "./site.js";
import { engine, info, loaded, requestState, status } from "./state.js";

/** A model up to this size stays until the next has loaded, so that a failure costs nothing. */
const KEPT_BESIDE_BYTES = 256 << 20;

let latest = new AbortController();
/** The state that the engine itself starts from. */
let initialState: Part | undefined;

/** Replaces the model for the assistant in use, and says whether it did. A failure goes to `status`. */
export async function load(wanted: Setup | (() => Promise<Setup>)): Promise<boolean> {
  latest.abort();
  const { signal } = (latest = new AbortController());
  let setup = typeof wanted === "function" ? undefined : wanted;
  let client: Engine | undefined;
  let file: FileInfo | undefined;
  batch(() => {
    engine.peek()?.interruptGenerate();
    engine.value = undefined;
    status.value = { phase: loaded.peek() ? "loading" : "starting", setup };
  });
  try {
    const starting = python().then((started) => (client = started));
    [client, setup] = await Promise.all([
      starting,
      typeof wanted === "function" ? wanted() : wanted,
    ]);
    signal.throwIfAborted();
    status.value = { phase: "loading", setup };
    const options = await loadOptions(setup);
    file = (options.model && (await client.inspect(options.model, { signal }))) || undefined;

    const held = client.info?.weightBytes ?? 0;
    const needed = file?.memory[setup.quant ?? "none"] ?? 0;
    const crowded = file && (held > KEPT_BESIDE_BYTES || !fits(held + needed));
    if (held && (crowded || !stillHeld(client))) await client.unload();
    await client.load({
      ...options,
      backend,
      cache: false, // The page has stored what it could, and what the user wanted.
      signal,
      onProgress: (progress) => (status.value = { phase: "loading", setup, file, progress }),
    });
    signal.throwIfAborted();
    [initialState, requestState.value] = [setup.state, undefined];
    ready(client, setup, file);
    return true;
  } catch (error) {
    if (!signal.aborted) failed(error, client, setup, file);
    return false;
  }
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

/** These two leave the base weights where they are, and throw if the file does not fit them. */
export async function setAdapters(lora: readonly Adapter[]): Promise<void> {
  await leaveMovedOriginal();
  return amend({ lora }, async (client) => client.setLora(await loraOptions(lora)));
}

export function setTunedState(state: Part | undefined): Promise<void> {
  return amend({ state }, async (client) => {
    await client.setState(state ? (await sourcesOf(state))[0]! : null);
    [initialState, requestState.value] = [state, undefined];
  });
}

/** Goes over to an assistant of the same weights. Work that is under way is not disturbed. */
export async function switchState(assistant: string, state: Part | undefined): Promise<void> {
  const [client, before] = [engine.peek()!, loaded.peek()!];
  const isInitial = state ? !!state.id && state.id === initialState?.id : !initialState;
  const source = state && !isInitial ? (await sourcesOf(state))[0]! : null;
  const start = isInitial ? undefined : await client.loadState(source);
  if (loaded.peek() !== before || !engine.peek()) return;
  batch(() => {
    [activeAssistantId.value, requestState.value] = [assistant, start];
    loaded.value = { ...before, assistant, setup: { ...before.setup, state } };
  });
}

/** Adapters are merged from the model's file. If a picked one has moved, its copy takes over. */
async function leaveMovedOriginal(): Promise<void> {
  const { setup } = loaded.peek() ?? {};
  const [original] = setup?.model?.sources ?? [];
  if (!(original instanceof Blob) || isGone(setup!.model!)) return;
  const model = asStored(setup!).model;
  await original
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => load({ ...setup, model }));
}

async function amend(changes: Setup, apply: (client: Engine) => Promise<unknown>): Promise<void> {
  const [client, before] = [engine.peek(), loaded.peek()];
  if (!client || !before) throw new RwkvError("no-model", "Load a model first.");
  const { signal } = latest;
  const setup = { ...before.setup, ...changes };
  client.interruptGenerate();
  batch(() => {
    engine.value = undefined;
    status.value = { phase: "loading", setup };
  });
  try {
    await apply(client);
  } catch (error) {
    if (signal.aborted) return;
    if (isFatal(error)) return failed(error, undefined, setup, before.file);
    ready(client, before.setup, before.file);
    throw error;
  }
  if (signal.aborted) return;
  ready(client, setup, before.file);
  remember(setup, siteChoices());
}

/** Tells the session of a failure that took the model away, so that it can offer a way back. */
export function reportFailure(error: unknown): void {
  if (engine.peek()) failed(error, undefined, loaded.peek()?.setup, loaded.peek()?.file);
}

export function dismissFailure(): void {
  if (status.peek().phase === "ready") status.value = { phase: "ready" };
}

export function hasCode(error: unknown, ...codes: RwkvError["code"][]): error is RwkvError {
  return error instanceof RwkvError && codes.includes(error.code);
}

const isFatal = (error: unknown) => hasCode(error, "device-lost", "runtime");

/** Whether the engine holds the model that was last ready, and that has not failed since. */
function stillHeld(client: Engine): boolean {
  return !!client.info && client.info.fingerprint === info.peek()?.fingerprint;
}

function ready(client: Engine, setup: Setup, file?: FileInfo): void {
  document.documentElement.dataset.backend = client.info!.backend;
  batch(() => {
    loaded.value = { setup, file, assistant: activeAssistantId.value };
    info.value = client.info!;
    engine.value = client;
    status.value = { phase: "ready" };
  });
}

function failed(cause: unknown, client?: Engine, setup?: Setup, file?: FileInfo): void {
  const error = cause instanceof Error ? cause : new Error(String(cause));
  const survivor = client && stillHeld(client) && !isFatal(error) ? client : undefined;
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
