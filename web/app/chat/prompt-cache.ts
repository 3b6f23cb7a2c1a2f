// Moves the model's states between the engine and the database, so that no chat is read twice.
// Nothing here fails: without a state, the engine just reads the chat's text.
import type { ChatRequest, Engine, EngineInfo } from "rwkv-web";
import { firstReleaseModelKey } from "../storage/migrations.js";
import type { Prompt } from "./prompt.js";
import type { StateKey } from "./store/database.js";
import { deleteState, readState, writeState } from "./store/states.js";

/** A request, as far as it decides which states are valid for it. */
export interface CacheContext {
  engine: Engine;
  model: EngineInfo;
  /** Names the model with its adapters, quantisation and tuned state. */
  setupKey: string;
  chatId: string;
  prompt: Prompt;
  options: Pick<ChatRequest, "template" | "thinking" | "state" | "lora">;
}

/** The state that the engine exported last. The engine still has it, so it needs no importing. */
let lastExported: { model: EngineInfo; key: string } | undefined;

/** Gives the engine the latest stored state that lies on the prompt's path. */
export async function restoreState(context: CacheContext): Promise<void> {
  const { model, setupKey, chatId, prompt } = context;
  const modelKeys = [setupKey, firstReleaseModelKey(model.fingerprint)];
  for (const boundary of prompt.boundaries.toReversed()) {
    for (const modelKey of modelKeys) {
      if (await importState(context, [chatId, boundary.id, modelKey])) return;
    }
  }
}

/** Returns whether the engine now has the state with this key. */
async function importState({ engine, model, options }: CacheContext, key: StateKey) {
  if (lastExported?.model === model && lastExported.key === String(key)) return true;
  const data = await readState(key).catch(() => undefined);
  if (!data) return false;
  try {
    return await engine.importChatState(data, { state: options.state, lora: options.lora });
  } catch {
    await deleteState(key).catch(() => undefined); // It is damaged.
    return false;
  }
}

/** Stores the states at the last question, or as far on the way there as the engine has read. */
export async function storeStates(context: CacheContext): Promise<void> {
  const { engine, model, setupKey, chatId, prompt, options } = context;
  try {
    for (const { id, messageCount } of prompt.lastBoundaries) {
      const data = await engine.exportChatState(prompt.messages.slice(0, messageCount), options);
      if (!data) continue;
      const key: StateKey = [chatId, id, setupKey];
      lastExported = { model, key: String(key) };
      await writeState(key, data);
    }
  } catch {
    // Storage is full or refused. The user hears of that when the chat's text is saved.
  }
}
