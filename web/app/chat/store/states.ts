// The stored states: a cache of the model's state after each question, with a limit on its size.
// The engine checks each state that it is given, so a wrong one can cost time but not change a reply.
import { numberIn, preference, type Range } from "../../storage/preference.js";
import { database, type StateKey } from "./database.js";

export const STATE_LIMIT_RANGE: Range = { min: 0, max: 100_000 };
/** The most that the stored states may take, in megabytes. */
export const stateLimit = preference("state-megabytes", 500, numberIn(STATE_LIMIT_RANGE));

interface StoredState {
  key: StateKey;
  chatId: string;
  bytes: number;
}

export async function readState(key: StateKey): Promise<Uint8Array | undefined> {
  const record = await (await database()).get("states", key);
  return record?.data;
}

/** Stores a state, evicting others as needed. One that is larger than the limit is not stored. */
export async function writeState(key: StateKey, data: Uint8Array): Promise<void> {
  const bytesForOthers = stateLimit.value * 1e6 - data.length;
  if (bytesForOthers < 0) return;
  await deleteState(key);
  await evictStates(bytesForOthers);
  await (await database()).put("states", { data, saved: Date.now(), bytes: data.length }, key);
}

export async function deleteState(key: StateKey): Promise<void> {
  await (await database()).delete("states", key);
}

export async function clearStates(): Promise<void> {
  await (await database()).clear("states");
}

export async function storedStateBytes(): Promise<number> {
  return totalBytes(await listStates());
}

/**
 * Deletes states until the rest take at most `maxBytes`. The oldest go first, but each chat's newest
 * goes last, so that one long chat does not push out all the others.
 */
export async function evictStates(maxBytes: number): Promise<void> {
  const states = await listStates();
  const newestByChat = new Map(states.map((state) => [state.chatId, state]));
  const isNewest = (state: StoredState) => newestByChat.get(state.chatId) === state;
  const evictionOrder = [...states.filter((state) => !isNewest(state)), ...states.filter(isNewest)];

  let bytes = totalBytes(states);
  for (const state of evictionOrder) {
    if (bytes <= maxBytes) break;
    await deleteState(state.key);
    bytes -= state.bytes;
  }
}

/** All states, oldest first. The index holds their sizes, so none of their data is read. */
async function listStates(): Promise<StoredState[]> {
  const index = (await database()).transaction("states").store.index("age");
  const states = [];
  let cursor = await index.openKeyCursor();
  while (cursor) {
    const [chatId] = cursor.primaryKey;
    const [, bytes] = cursor.key;
    states.push({ key: cursor.primaryKey, chatId, bytes });
    cursor = await cursor.continue();
  }
  return states;
}

function totalBytes(states: readonly StoredState[]): number {
  return states.reduce((sum, state) => sum + state.bytes, 0);
}
