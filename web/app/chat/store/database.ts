// The chats' IndexedDB database. Each message is a record of its own, so two tabs that write to one
// chat add branches to it, and a growing reply is saved without rewriting the rest.
import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import { type Chat, type ChatHeader, mergeHeader, mergeMessages, type Message } from "../tree.js";

const NAME = "rwkv-web-chats";
const VERSION = 1;

/** A chat, the question or document that the state follows, and the model that made the state. */
export type StateKey = [chatId: string, boundaryId: string, modelKey: string];

interface Schema extends DBSchema {
  chats: { key: string; value: ChatHeader };
  messages: { key: [chatId: string, id: string]; value: { chat: string; message: Message } };
  states: {
    key: StateKey;
    value: { data: Uint8Array; saved: number; bytes: number };
    indexes: { age: [saved: number, bytes: number] };
  };
}

/** What this tab has changed in a chat. Whatever else is stored may be another tab's, and stays. */
export interface Changes {
  header: Partial<ChatHeader>;
  messageIds: ReadonlySet<string>;
}

let connection: Promise<IDBPDatabase<Schema>> | undefined;

function forgetConnection(): void {
  connection = undefined;
}

/** The open database. After a failure, the next call tries to open it again. */
export async function database(): Promise<IDBPDatabase<Schema>> {
  try {
    connection ??= openDB<Schema>(NAME, VERSION, {
      upgrade(empty) {
        empty.createObjectStore("chats", { keyPath: "id" });
        empty.createObjectStore("messages", { keyPath: ["chat", "message.id"] });
        empty.createObjectStore("states").createIndex("age", ["saved", "bytes"]);
      },
      blocking(_currentVersion, _wantedVersion, event) {
        (event.target as IDBDatabase).close(); // A newer page is waiting to upgrade it.
        forgetConnection();
      },
      terminated: forgetConnection,
    });
    return await connection;
  } catch (error) {
    forgetConnection();
    throw error;
  }
}

/** The range of all keys that start with a chat's id. In a key, an array sorts after any string. */
function keysOfChat(id: string): IDBKeyRange {
  return IDBKeyRange.bound([id], [id, []]);
}

/** All stored chats, or only the one with this id. */
export async function readChats(id?: string): Promise<Chat[]> {
  const transaction = (await database()).transaction(["chats", "messages"]);
  const [headers, records] = await Promise.all([
    transaction.objectStore("chats").getAll(id),
    transaction.objectStore("messages").getAll(id === undefined ? null : keysOfChat(id)),
    transaction.done,
  ]);
  const recordsByChat = Map.groupBy(records, (record) => record.chat);
  return headers.map((header) => {
    const messages = (recordsByChat.get(header.id) ?? []).map((record) => record.message);
    return { ...header, messages: mergeMessages([], messages) };
  });
}

/** Writes the changes to a stored chat, or all of a chat that is not stored. */
export async function writeChat({ messages, ...header }: Chat, changes: Changes): Promise<void> {
  const transaction = (await database()).transaction(["chats", "messages"], "readwrite");
  const headerStore = transaction.objectStore("chats");
  const messageStore = transaction.objectStore("messages");

  async function write() {
    const storedHeader = await headerStore.get(header.id);
    const toWrite = messages.filter(({ id }) => !storedHeader || changes.messageIds.has(id));
    await Promise.all([
      headerStore.put(mergeHeader({ ...header, ...storedHeader }, changes.header)),
      ...toWrite.map((message) => messageStore.put({ chat: header.id, message })),
    ]);
  }
  await Promise.all([transaction.done, write()]);
}

/** Deletes a chat with its messages and states. */
export async function eraseChat(id: string): Promise<void> {
  const transaction = (await database()).transaction(["chats", "messages", "states"], "readwrite");
  await Promise.all([
    transaction.objectStore("chats").delete(id),
    transaction.objectStore("messages").delete(keysOfChat(id)),
    transaction.objectStore("states").delete(keysOfChat(id)),
    transaction.done,
  ]);
}
