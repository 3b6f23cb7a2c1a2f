// Exporting chats to files, and importing them.
import { pickFilesFor, type Receiver } from "../../files/receivers.js";
import { newId } from "../../storage/ids.js";
import { SITE } from "../../storage/preference.js";
import { fileName, notify, readText, saveFile } from "../../ui/index.js";
import { navigate } from "../../ui/route.js";
import { addChats, chats, isChatIdTaken, recentChats, storageProblem } from "../store/chats.js";
import { t } from "../strings.js";
import type { Chat } from "../tree.js";
import { toJson, toMarkdown } from "./formats.js";

const MAX_MEGABYTES = 200;

export function exportJson(chat: Chat): void {
  const contents = new Blob([toJson([chat])], { type: "application/json" });
  saveFile(`${fileName(chat.title)}.json`, contents);
}

export function exportMarkdown(chat: Chat): void {
  const contents = new Blob([toMarkdown(chat)], { type: "text/markdown" });
  saveFile(`${fileName(chat.title)}.md`, contents);
}

export function exportAll(): void {
  const contents = new Blob([toJson(recentChats.value)], { type: "application/json" });
  saveFile("rwkv-web-chats.json", contents);
}

export const CHAT_FILES: Receiver = {
  kinds: ["chats"],
  open: ({ files }) => importChatFiles(files),
};

export function pickAndImportChats(): Promise<void> {
  // A file of no known kind is tried too, which says what is wrong with it.
  return pickFilesFor({ ...CHAT_FILES, kinds: ["chats", "other"] }, ".json,application/json");
}

/** Imports each file, and tells the user how it went. A file with any fault adds nothing. */
export async function importChatFiles(files: readonly File[]): Promise<void> {
  for (const file of files) {
    const dismissProgress = notify(t.importing, { sticky: true });
    try {
      await importChats(await readChatFile(file));
    } catch (error) {
      notify(t.notImported(file.name, (error as Error).message), { kind: "error" });
    }
    dismissProgress();
  }
}

async function readChatFile(file: File): Promise<Chat[]> {
  if (file.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
  const text = await readText(file);
  if (text === undefined) throw new Error(t.notUtf8);
  const { fromJson } = await import("./parser.js");
  return fromJson(text);
}

/** Adds the chats that are not here yet. It never replaces one: a changed chat becomes a copy. */
async function importChats(imported: readonly Chat[]): Promise<void> {
  const { containsChat } = await import("./parser.js");
  const existingByTitle = Map.groupBy(chats.value.values(), ({ title }) => title);
  const added = new Map<string, Chat>();
  const ids = [];
  for (const chat of imported) {
    const existing = existingByTitle.get(chat.title)?.find((own) => containsChat(own, chat));
    if (existing) {
      ids.push(existing.id);
      continue;
    }
    const id = isChatIdTaken(chat.id) || added.has(chat.id) ? newId() : chat.id;
    added.set(id, { ...chat, id, site: SITE });
    ids.push(id);
  }

  await addChats([...added.values()]); // The user may close the tab as soon as the notice shows.
  if (added.size === 0) notify(t.nothingNew);
  else if (storageProblem.value) notify(t.importedUnsaved, { kind: "error" });
  else notify(t.imported(added.size));
  if (ids.length === 1) navigate(`#/chat/${ids[0]}`);
}
