// Publishes how a load or a change has ended: in `state.ts` for this tab, and in the roster for others.
import { batch } from "@preact/signals";
import { type Engine, type EngineInfo, type FileInfo, RwkvError } from "rwkv-web";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { canGoWithRequests, mergedAdapters } from "./adapters.js";
import { endPython } from "./python.js";
import { adaptersKey, asStored, type Setup } from "./setup.js";
import { engine, info, loaded, requestLora, status } from "./state.js";
import { announce, type TabRecord } from "./tabs/roster.js";

/** What a load settles, and no change of adapters or state alters. */
export type Base = Pick<TabRecord, "base" | "backend" | "layout">;

let loadedBase: Base | undefined;

export function noteBase(base: Base): void {
  loadedBase = base;
}

export function hasCode(error: unknown, ...codes: RwkvError["code"][]): error is RwkvError {
  return error instanceof RwkvError && codes.includes(error.code);
}

/** Whether the error has taken the engine's model with it. */
export function isFatal(error: unknown): boolean {
  return hasCode(error, "device-lost", "runtime");
}

/** Whether the engine holds the model that was last ready, and that has not failed since. */
export function holdsLastModel(client: Engine): boolean {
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

export function publishReady(client: Engine, setup: Setup, file?: FileInfo): void {
  document.documentElement.dataset.backend = client.info!.backend;
  batch(() => {
    loaded.value = { setup, file, assistant: activeAssistantId.value };
    info.value = infoWithLora(client);
    engine.value = client;
    status.value = { phase: "ready" };
  });
  announceLoaded();
}

/** Describes the engine again. After a failover, the same model may be on another back end. */
export function refreshInfo(): void {
  const client = engine.peek();
  if (!client?.info) return;
  document.documentElement.dataset.backend = client.info.backend;
  info.value = infoWithLora(client);
}

export function publishFailure(cause: unknown, client?: Engine, setup?: Setup, file?: FileInfo) {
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
  if (survivor) announceLoaded();
  else void announce(undefined);
}

function announceLoaded(): void {
  const { setup, file, assistant } = loaded.peek()!;
  const merged = mergedAdapters();
  const canUnmerge = !requestLora.peek() && canGoWithRequests(merged);
  void announce({
    ...loadedBase!,
    merged: adaptersKey(merged),
    mergedWithoutLast: canUnmerge ? adaptersKey(merged.slice(0, -1)) : undefined,
    setup: asStored(setup),
    assistant,
    file,
    isReady: true,
  });
}

/** Tells the session of a failure that took the model away, so that it can offer a way back. */
export function reportFailure(error: unknown): void {
  if (engine.peek()) publishFailure(error, undefined, loaded.peek()?.setup, loaded.peek()?.file);
}

export function dismissFailure(): void {
  if (status.peek().phase === "ready") status.value = { phase: "ready" };
}
