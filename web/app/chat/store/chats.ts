// The chats, in memory. Changes show at once and are written behind; one that cannot be written
// stays here and is tried again, so a storage failure loses nothing while the tab is open.
import { computed, signal } from "@preact/signals";
import { SITE } from "../../storage/preference.js";
import { type Chat, type ChatHeader, type Message, withMessages } from "../tree.js";
import { type Changes, database, eraseChat, readChats, writeChat } from "./database.js";
import { clearStates } from "./states.js";

export type StorageProblem = "full" | "refused" | "newer";

export const chats = signal<ReadonlyMap<string, Chat>>(new Map());
export const chatsLoaded = signal(false);
export const storageProblem = signal<StorageProblem>();
export const recentChats = computed(() =>
  [...chats.value.values()].sort((a, b) => b.updated - a.updated),
);

const unsaved = new Map<string, Changes>();
const otherTabs = new BroadcastChannel("rwkv-web.chats");
/** The ids of other sites' chats, which share the database. */
export const foreignChats = new Set<string>();
let queue = Promise.resolve();

/** Reads and writes take turns, so a read never brings back what a write is replacing. */
function inTurn(work: () => Promise<void>): Promise<void> {
  return (queue = queue.then(work).catch((error) => {
    storageProblem.value = problemOf(error);
  }));
}

function problemOf(error: unknown): StorageProblem {
  const name = error instanceof Error ? error.name : "";
  if (name === "QuotaExceededError") return "full";
  return name === "VersionError" ? "newer" : "refused";
}

export function startChats(): void {
  void inTurn(async () => (await readChats()).forEach(adopt)).then(() => {
    chatsLoaded.value = true;
  });
  otherTabs.onmessage = ({ data: id }: MessageEvent<string>) =>
    inTurn(async () => {
      const [stored] = await readChats(id);
      if (stored) adopt(stored);
      else if (!unsaved.has(id)) show(id, undefined);
    });
  addEventListener("beforeunload", (event) => {
    if (storageProblem.value && unsaved.size) event.preventDefault();
  });
}

/** Takes a stored chat, with this tab's unsaved changes on top. */
function adopt(stored: Chat) {
  if ((stored.site ?? SITE) !== SITE) return void foreignChats.add(stored.id);
  const mine = chats.peek().get(stored.id);
  const changes = unsaved.get(stored.id);
  if (!changes) return show(stored.id, stored);
  if (!mine) return; // It is about to be erased.
  const changed = mine.messages.filter(({ id }) => changes.messages.has(id));
  const messages = withMessages(stored.messages, changed);
  show(stored.id, { ...stored, ...changes.header, messages });
}

function show(id: string, chat: Chat | undefined) {
  const next = new Map(chats.peek());
  if (chat) next.set(id, chat);
  else next.delete(id);
  chats.value = next;
}

export function addChat(chat: Chat): Promise<void> {
  show(chat.id, chat);
  return markChanged(chat.id);
}

export function updateChat(
  id: string,
  header: Partial<ChatHeader>,
  messages: readonly Message[] = [],
): Promise<void> {
  const chat = chats.peek().get(id);
  if (!chat) return Promise.resolve();
  show(id, { ...chat, ...header, messages: withMessages(chat.messages, messages) });
  return markChanged(id, header, messages);
}

export function removeChat(id: string): Promise<void> {
  show(id, undefined);
  return markChanged(id);
}

function markChanged(
  id: string,
  header: Changes["header"] = {},
  messages: readonly Message[] = [],
) {
  const before = unsaved.get(id);
  unsaved.set(id, {
    header: { ...before?.header, ...header },
    messages: new Set([...(before?.messages ?? []), ...messages.map((message) => message.id)]),
  });
  return saveChats();
}

/** Settles once everything is written or `storageProblem` says why not. It never rejects. */
export function saveChats(): Promise<void> {
  return inTurn(async () => {
    try {
      await writeUnsaved();
    } catch (error) {
      if (problemOf(error) !== "full") throw error;
      await clearStates(); // They are only a cache, and the text is the record.
      await writeUnsaved();
    }
    storageProblem.value = undefined;
  });
}

async function writeUnsaved() {
  await database(); // With nothing to write, a refusal is still a refusal.
  // Deletions go first, since they make room.
  const isKept = ([id]: [string, Changes]) => Number(chats.peek().has(id));
  for (const [id, changes] of [...unsaved].sort((a, b) => isKept(a) - isKept(b))) {
    const chat = chats.peek().get(id);
    await (chat ? writeChat(chat, changes) : eraseChat(id));
    if (unsaved.get(id) === changes) unsaved.delete(id);
    otherTabs.postMessage(id);
  }
}
