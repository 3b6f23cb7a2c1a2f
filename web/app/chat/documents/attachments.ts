// The documents that will go with a chat's next message. They are drafts, so they survive a reload.
import { signal } from "@preact/signals";
import type { Receiver } from "../../files/receivers.js";
import { draft } from "../../storage/drafts.js";
import { newId } from "../../storage/ids.js";
import type { GivenFiles } from "../../ui/folders.js";
import { notify } from "../../ui/index.js";
import { route } from "../../ui/route.js";
import type { Attachment } from "../tree.js";
import { extractText, MAX_CHARACTERS } from "./file-text.js";
import { t } from "./strings.js";

const MAX_FILES_AT_ONCE = 100;

/** A drop on the chat attaches whatever is not meant for another feature. */
export const DROPPED_DOCUMENTS: Receiver = { kinds: ["other"], open: attachToCurrentChat };
/** The paperclip and a paste attach any text, even an export or a vocabulary. */
export const CHOSEN_DOCUMENTS: Receiver = {
  kinds: ["other", "chats", "assistant", "vocabulary"],
  open: attachToCurrentChat,
};

/** The files whose text is still being extracted. */
export const pendingFiles = signal<readonly File[]>([]);

/** The last draft that was parsed. It may be a megabyte long, and is read at every keystroke. */
let lastParsed = { json: "", documents: [] as readonly Attachment[] };

/** A chat's attachments as JSON, or empty. `chatId` is empty for a new chat. */
function attachmentsDraft(chatId: string) {
  return draft(`documents.${chatId}`);
}

export function attachmentsOf(chatId: string): readonly Attachment[] {
  const json = attachmentsDraft(chatId).value;
  if (json !== lastParsed.json) lastParsed = { json, documents: JSON.parse(json || "[]") };
  return lastParsed.documents;
}

export function setAttachments(chatId: string, documents: readonly Attachment[]): void {
  attachmentsDraft(chatId).value = documents.length > 0 ? JSON.stringify(documents) : "";
}

/** Removes a chat's attachments and returns them, for the message that is being sent. */
export function takeAttachments(chatId: string): readonly Attachment[] {
  const documents = attachmentsOf(chatId);
  setAttachments(chatId, []);
  return documents;
}

async function attachToCurrentChat({ files }: GivenFiles): Promise<void> {
  if (files.length === 0) notify(t.emptyFolder, { kind: "error" });
  else if (files.length > MAX_FILES_AT_ONCE)
    notify(t.tooMany(MAX_FILES_AT_ONCE), { kind: "error" });
  else await attach(route.value.detail ?? "", files);
}

/** Attaches each file, or tells the user why it cannot be attached. */
export async function attach(chatId: string, files: readonly File[]): Promise<void> {
  pendingFiles.value = [...pendingFiles.value, ...files];
  for (const file of files) {
    try {
      await attachFile(chatId, file);
    } catch (error) {
      notify(t.notAttached(file.name, (error as Error).message), { kind: "error" });
    }
    pendingFiles.value = pendingFiles.value.filter((other) => other !== file);
  }
}

async function attachFile(chatId: string, file: File): Promise<void> {
  const usedCharacters = attachmentsOf(chatId).reduce((sum, { text }) => sum + text.length, 0);
  const text = await extractText(file, MAX_CHARACTERS - usedCharacters);
  const attached = attachmentsOf(chatId);
  const isRepeat = attached.some((other) => other.name === file.name && other.text === text);
  if (!isRepeat) setAttachments(chatId, [...attached, { id: newId(), name: file.name, text }]);
}
