import { beforeEach, expect, test, vi } from "vitest";
import { chatOf, choiceOf } from "../../../../tests/support/chats.js";
import { SITE } from "../../storage/preference.js";
import { addChats, chats, isChatIdTaken, startChats, updateChat } from "./chats.js";
import { readChats, type StateKey, writeChat } from "./database.js";
import { clearStates, readState, stateLimit, storedStateBytes, writeState } from "./states.js";

const chat = chatOf("q1", "q1>a1");
const NO_CHANGES = { header: {}, messageIds: new Set<string>() };
const persist = vi.fn(async () => true);
vi.stubGlobal("navigator", { storage: { persist } });

beforeEach(clearStates);

test("a site shows its own chats and the first release's, and not another site's", async () => {
  await writeChat({ ...chat, id: "ours", site: SITE }, NO_CHANGES);
  await writeChat({ ...chat, id: "theirs", site: "/other/" }, NO_CHANGES);
  await writeChat({ ...chat, id: "first" }, NO_CHANGES);
  await startChats();
  expect([...chats.value.keys()]).toEqual(["first", "ours"]);
  expect(isChatIdTaken("theirs")).toBe(true);
});

test("the first chat that is saved asks for persistent storage, and no later one", async () => {
  await addChats([{ ...chat, id: "one" }]);
  await addChats([{ ...chat, id: "two" }]);
  expect(persist).toHaveBeenCalledOnce();
});

test("a change keeps what another tab has written to the same chat", async () => {
  await addChats([chat]);
  const [, , theirs, ours] = chatOf("q1", "q1>a1", "q1>theirs", "q1>ours").messages;
  const theirChanges = { header: { title: "Renamed" }, messageIds: new Set(["theirs"]) };
  await writeChat({ ...chat, messages: [theirs!] }, theirChanges);

  await updateChat(chat.id, { system: "Be brief." }, [ours!]);
  expect(await readChats(chat.id)).toEqual([
    { ...chat, title: "Renamed", system: "Be brief.", messages: [...chat.messages, theirs, ours] },
  ]);
});

test("a choice keeps those that another tab has made in the same chat", async () => {
  const judged = { ...chatOf("q1", "q1>a1", "q1>a2"), id: "judged" };
  const theirs = choiceOf("theirs", "a1", "a2");
  const ours = choiceOf("ours", "a2", "a1");
  await addChats([judged]);
  await writeChat(judged, { ...NO_CHANGES, header: { choices: [theirs] } });
  await updateChat(judged.id, { choices: [ours] });
  expect((await readChats(judged.id))[0]!.choices).toEqual([theirs, ours]);
});

test("the oldest states are evicted first, and each chat's newest last", async () => {
  stateLimit.value = 0.003;
  const keys: StateKey[] = [
    ["old", "q1", "model"],
    ["long", "q1", "model"],
    ["long", "q2", "model"],
    ["long", "q3", "model"],
  ];
  for (const [time, key] of keys.entries()) {
    vi.setSystemTime(time);
    await writeState(key, new Uint8Array(1000));
  }
  const states = await Promise.all(keys.map(readState));
  expect(states.map(Boolean)).toEqual([true, false, true, true]);
});

test("a state that is over the limit is not stored, and evicts nothing", async () => {
  stateLimit.value = 0.003;
  await writeState(["chat", "q1", "model"], new Uint8Array(1000));
  await writeState(["chat", "q2", "model"], new Uint8Array(3001));
  expect(await storedStateBytes()).toBe(1000);
});
