// Exporting chats to files, and importing them.
import { SITE } from "../../storage/preference.js";
import { navigate } from "../../ui/route.js";
import { fileName, notify, pickFiles, readText, saveFile } from "../../ui/index.js";
import { fromJson, toJson, toMarkdown } from "./formats.js";
import { addChat, chats, foreignChats, recentChats } from "../store/chats.js";
import { t } from "../strings.js";
import { newId } from "../../storage/ids.js";
import { type Chat, type Message } from "../tree.js";

const MAX_MEGABYTES = 200;
const SAID = ["parent", "role", "content", "thought"] as const;

export function exportJson(chat: Chat): void {
  saveFile(
    `${fileName(chat.title)}.json`,
    new Blob([toJson([chat])], { type: "application/json" }),
  );
}

export function exportMarkdown(chat: Chat): void {
  saveFile(`${fileName(chat.title)}.md`, new Blob([toMarkdown(chat)], { type: "text/markdown" }));
}

export function exportAll(): void {
  const contents = new Blob([toJson(recentChats.value)], { type: "application/json" });
  saveFile("rwkv-web-chats.json", contents);
}

export async function importChats(): Promise<void> {
  await importChatFiles(await pickFiles(".json,application/json"));
}

export async function importChatFiles(files: readonly File[]): Promise<void> {
  for (const file of files) {
    try {
      if (file.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
      const text = await readText(file);
      if (text === undefined) throw new Error(t.notUtf8);
      const found = fromJson(text);
      const ours = Map.groupBy(chats.value.values(), ({ title }) => title);
      const known = found.map((chat) => ours.get(chat.title)?.find((own) => holds(own, chat))?.id);
      const added = found.filter((_, index) => !known[index]).map(addBesideOthers);
      notify(added.length ? t.imported(added.length) : t.nothingNew);
      if (found.length === 1) navigate(`#/chat/${added[0] ?? known[0]}`);
    } catch (error) {
      notify(t.notImported(file.name, (error as Error).message), { kind: "error" });
    }
  }
}

/** A chat is known by what it says, since a copy has another id. */
function holds(own: Chat, { system, messages }: Chat): boolean {
  const byId = new Map(own.messages.map((message) => [message.id, message]));
  const same = (message: Message) =>
    SAID.every((field) => byId.get(message.id)?.[field] === message[field]);
  return own.system === system && messages.every(same);
}

/** An import never replaces a chat: one that differs from ours becomes a copy. */
function addBesideOthers(chat: Chat): string {
  const id = chats.value.has(chat.id) || foreignChats.has(chat.id) ? newId() : chat.id;
  void addChat({ ...chat, id, site: SITE });
  return id;
}
