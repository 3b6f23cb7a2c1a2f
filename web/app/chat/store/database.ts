// Chats in IndexedDB. A message is a record of its own, so two tabs that write to one chat add
// branches to it, and a growing reply is saved without rewriting the rest.
import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import { type Chat, type ChatHeader, type Message, withMessages } from "../tree.js";

const NAME = "rwkv-web-chats";
const VERSION = 1;

export type StateKey = [chat: string, message: string, fingerprint: string];

interface Schema extends DBSchema {
  chats: { key: string; value: ChatHeader };
  messages: { key: [chat: string, id: string]; value: { chat: string; message: Message } };
  states: {
    key: StateKey;
    value: { data: Uint8Array; saved: number; bytes: number };
    indexes: { age: [saved: number, bytes: number] };
  };
}

let opening: Promise<IDBPDatabase<Schema>> | undefined;

export async function database(): Promise<IDBPDatabase<Schema>> {
  const forget = () => (opening = undefined);
  try {
    return await (opening ??= openDB<Schema>(NAME, VERSION, {
      upgrade(fresh) {
        fresh.createObjectStore("chats", { keyPath: "id" });
        fresh.createObjectStore("messages", { keyPath: ["chat", "message.id"] });
        fresh.createObjectStore("states").createIndex("age", ["saved", "bytes"]);
      },
      blocking(_old, _new, event) {
        (event.target as IDBDatabase).close(); // A newer page wants to upgrade it.
        forget();
      },
      terminated: forget,
    }));
  } catch (error) {
    forget();
    throw error;
  }
}

/** Every key that starts with this chat's id: an array sorts after any string. */
function keysOf(chat: string): IDBKeyRange {
  return IDBKeyRange.bound([chat], [chat, []]);
}

/** One chat if it is stored, or without an id all of them. */
export async function readChats(id?: string): Promise<Chat[]> {
  const transaction = (await database()).transaction(["chats", "messages"]);
  const [headers, records] = await Promise.all([
    transaction.objectStore("chats").getAll(id),
    transaction.objectStore("messages").getAll(id === undefined ? null : keysOf(id)),
    transaction.done,
  ]);
  const byChat = Map.groupBy(records, (record) => record.chat);
  return headers.map((header) => {
    const messages = (byChat.get(header.id) ?? []).map((record) => record.message);
    return { ...header, messages: withMessages([], messages) };
  });
}

/** What this tab has altered in a chat. Whatever else is stored may be another tab's, and stays. */
export interface Changes {
  header: Partial<ChatHeader>;
  messages: Set<string>;
}

export async function writeChat({ messages, ...header }: Chat, changes: Changes): Promise<void> {
  const transaction = (await database()).transaction(["chats", "messages"], "readwrite");
  async function write() {
    const stored = await transaction.objectStore("chats").get(header.id);
    const due = stored ? messages.filter(({ id }) => changes.messages.has(id)) : messages;
    await Promise.all([
      transaction.objectStore("chats").put({ ...header, ...stored, ...changes.header }),
      ...due.map((message) =>
        transaction.objectStore("messages").put({ chat: header.id, message }),
      ),
    ]);
  }
  await Promise.all([transaction.done, write()]);
}

export async function eraseChat(id: string): Promise<void> {
  const transaction = (await database()).transaction(["chats", "messages", "states"], "readwrite");
  await Promise.all([
    transaction.objectStore("chats").delete(id),
    transaction.objectStore("messages").delete(keysOf(id)),
    transaction.objectStore("states").delete(keysOf(id)),
    transaction.done,
  ]);
}
