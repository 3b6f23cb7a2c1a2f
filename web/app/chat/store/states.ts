// The model's state after each of the user's messages, so that no chat is read twice.
// This is a cache: the engine checks what it is given, and reads the text if nothing fits.
import { stateMegabytes } from "../../options/reply-options.js";
import { database, type StateKey } from "./database.js";

export async function readState(key: StateKey): Promise<Uint8Array | undefined> {
  return (await (await database()).get("states", key))?.data;
}

export async function writeState(key: StateKey, data: Uint8Array): Promise<void> {
  const room = stateMegabytes.value * 1e6 - data.length;
  if (room < 0) return;
  await deleteState(key);
  await trimStates(room);
  await (await database()).put("states", { data, saved: Date.now(), bytes: data.length }, key);
}

export async function deleteState(key: StateKey): Promise<void> {
  await (await database()).delete("states", key);
}

export async function clearStates(): Promise<void> {
  await (await database()).clear("states");
}

/** Oldest first. The index holds the sizes, so no state is read. */
async function listStates() {
  const states = [];
  const index = (await database()).transaction("states").store.index("age");
  for (let cursor = await index.openKeyCursor(); cursor; cursor = await cursor.continue()) {
    states.push({ key: cursor.primaryKey, chat: cursor.primaryKey[0], bytes: cursor.key[1] });
  }
  return states;
}

export async function storedStateBytes(): Promise<number> {
  return (await listStates()).reduce((sum, state) => sum + state.bytes, 0);
}

/** Each chat's newest state goes last: a long chat should not push out all the others. */
export async function trimStates(capacity: number): Promise<void> {
  const states = await listStates();
  const newest = new Map(states.map((state) => [state.chat, state]));
  const isNewest = (state: (typeof states)[number]) => Number(newest.get(state.chat) === state);
  let total = states.reduce((sum, state) => sum + state.bytes, 0);
  for (const state of states.sort((a, b) => isNewest(a) - isNewest(b))) {
    if (total <= capacity) break;
    await deleteState(state.key);
    total -= state.bytes;
  }
}
