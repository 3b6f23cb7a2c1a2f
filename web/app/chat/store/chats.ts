// The chats, in memory. A change takes effect here at once, and is written to IndexedDB afterwards.
// If that fails, the next save tries again, so nothing is lost while the tab is open.
import { computed, signal } from "@preact/signals";
import { siteOfChat } from "../../storage/migrations.js";
import { SITE } from "../../storage/preference.js";
import { type Chat, type ChatHeader, mergeHeader, mergeMessages, type Message } from "../tree.js";
import { type Changes, database, eraseChat, readChats, writeChat } from "./database.js";
import { clearStates } from "./states.js";

/** Storage is full, the browser refuses it, or a newer release has upgraded the database. */
export type StorageProblem = "full" | "refused" | "newer";

/** This site's chats, by id. */
export const chats = signal<ReadonlyMap<string, Chat>>(new Map());
export const chatsLoaded = signal(false);
export const storageProblem = signal<StorageProblem>();
export const recentChats = computed(() =>
  [...chats.value.values()].sort((a, b) => b.updated - a.updated),
);

/** What has yet to be written, by chat id. If `chats` lacks the id, the chat is to be erased. */
const unsavedChanges = new Map<string, Changes>();
/** Copies of this app at other paths of the origin share the database. These are their chats. */
const otherSitesChatIds = new Set<string>();
/** Carries the id of each chat that a tab has written or erased. */
const tabChannel = new BroadcastChannel("rwkv-web.chats");
let databaseQueue = Promise.resolve();
let hasAskedForPersistence = false;

/** Loads the stored chats, and from then on follows what other tabs do to them. */
export async function startChats(): Promise<void> {
  tabChannel.onmessage = ({ data: id }: MessageEvent<string>) => enqueue(() => reloadChat(id));
  addEventListener("beforeunload", (event) => {
    if (storageProblem.value && unsavedChanges.size > 0) event.preventDefault();
  });
  await enqueue(async () => mergeStored(await readChats()));
  chatsLoaded.value = true;
}

/** Whether a chat of this site or of another has this id. */
export function isChatIdTaken(id: string): boolean {
  return chats.peek().has(id) || otherSitesChatIds.has(id);
}

/** Adds chats. As with every change, `chats` shows it at once, and the promise is `saveChats`'s. */
export function addChats(added: readonly Chat[]): Promise<void> {
  putInMemory(added);
  for (const chat of added) recordChanges(chat.id);
  return saveChats();
}

/** Changes fields of a chat's header, and adds or replaces choices and messages. */
export function updateChat(
  id: string,
  header: Partial<ChatHeader>,
  messages: readonly Message[] = [],
): Promise<void> {
  const chat = chats.peek().get(id);
  if (!chat) return Promise.resolve();
  putInMemory([{ ...mergeHeader(chat, header), messages: mergeMessages(chat.messages, messages) }]);
  recordChanges(id, header, messages);
  return saveChats();
}

export function removeChat(id: string): Promise<void> {
  dropFromMemory(id);
  recordChanges(id);
  return saveChats();
}

/** Resolves once all changes are written, or once `storageProblem` says why they are not. */
export function saveChats(): Promise<void> {
  return enqueue(async () => {
    try {
      await writeUnsavedChanges();
    } catch (error) {
      if (problemOf(error) !== "full") throw error;
      await clearStates(); // The model's stored states are only a cache, so the chats come first.
      await writeUnsavedChanges();
    }
    storageProblem.value = undefined;
  });
}

/** Runs reads and writes one at a time, so that a read never brings back what is being replaced. */
function enqueue(work: () => Promise<void>): Promise<void> {
  databaseQueue = databaseQueue.then(work).catch((error: unknown) => {
    storageProblem.value = problemOf(error);
  });
  return databaseQueue;
}

function problemOf(error: unknown): StorageProblem {
  const name = error instanceof Error ? error.name : "";
  if (name === "QuotaExceededError") return "full";
  if (name === "VersionError") return "newer";
  return "refused";
}

function putInMemory(changed: readonly Chat[]): void {
  const next = new Map(chats.peek());
  for (const chat of changed) next.set(chat.id, chat);
  chats.value = next;
}

function dropFromMemory(id: string): void {
  const next = new Map(chats.peek());
  next.delete(id);
  chats.value = next;
}

async function reloadChat(id: string): Promise<void> {
  const stored = await readChats(id);
  if (stored.length > 0) mergeStored(stored);
  else if (!unsavedChanges.has(id)) dropFromMemory(id);
}

/** Puts chats from the database in memory, but for other sites' and those that are being erased. */
function mergeStored(stored: readonly Chat[]): void {
  const ownChats = [];
  for (const chat of stored) {
    const isBeingErased = unsavedChanges.has(chat.id) && !chats.peek().has(chat.id);
    if (siteOfChat(chat) !== SITE) otherSitesChatIds.add(chat.id);
    else if (!isBeingErased) ownChats.push(withUnsavedChanges(chat));
  }
  putInMemory(ownChats);
}

/** A chat from the database, with what this tab has changed in it and not yet written. */
function withUnsavedChanges(stored: Chat): Chat {
  const changes = unsavedChanges.get(stored.id);
  if (!changes) return stored;
  const { messages } = chats.peek().get(stored.id)!;
  const changed = messages.filter(({ id }) => changes.messageIds.has(id));
  return {
    ...mergeHeader(stored, changes.header),
    messages: mergeMessages(stored.messages, changed),
  };
}

function recordChanges(
  id: string,
  header: Partial<ChatHeader> = {},
  messages: readonly Message[] = [],
): void {
  const earlier = unsavedChanges.get(id);
  const messageIds = new Set(earlier?.messageIds);
  for (const message of messages) messageIds.add(message.id);
  unsavedChanges.set(id, { header: mergeHeader(earlier?.header ?? {}, header), messageIds });
}

async function writeUnsavedChanges(): Promise<void> {
  await database(); // This finds a refusal even when there is nothing to write.
  const ids = [...unsavedChanges.keys()];
  const erased = ids.filter((id) => !chats.peek().has(id));
  const changed = ids.filter((id) => chats.peek().has(id));
  // Deletions go first, since they make room.
  for (const id of [...erased, ...changed]) {
    const changes = unsavedChanges.get(id)!;
    const chat = chats.peek().get(id);
    if (chat) await writeChat(chat, changes);
    else await eraseChat(id);
    // The chat may have changed again while it was being written.
    if (unsavedChanges.get(id) === changes) unsavedChanges.delete(id);
    tabChannel.postMessage(id);
  }
  if (changed.length > 0) askForPersistence();
}

/** Asks the browser not to evict this site's storage. Firefox asks the user, so it is done once. */
function askForPersistence(): void {
  if (hasAskedForPersistence) return;
  hasAskedForPersistence = true;
  navigator.storage?.persist().catch(() => undefined); // Plain HTTP pages have no `storage`.
}
