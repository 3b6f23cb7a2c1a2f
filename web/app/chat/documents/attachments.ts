// The documents that will go with a chat's next message. They are drafts, and outlast a reload.
import { signal } from "@preact/signals";
import { notify } from "../../ui/index.js";
import { draft } from "../../storage/drafts.js";
import { newId } from "../../storage/ids.js";
import { type Attachment } from "../tree.js";
import { MAX_CHARACTERS, readDocument } from "./file-text.js";
import { t } from "./strings.js";

/** The files whose text is being taken out. */
export const opening = signal<readonly File[]>([]);

const kept = (chatId: string) => draft(`documents.${chatId}`);
let parsed = { json: "", documents: [] as readonly Attachment[] };

export function attachedTo(chatId: string): readonly Attachment[] {
  const json = kept(chatId).value;
  if (json !== parsed.json) parsed = { json, documents: JSON.parse(json || "[]") };
  return parsed.documents;
}

export function setAttached(chatId: string, documents: readonly Attachment[]): void {
  kept(chatId).value = documents.length ? JSON.stringify(documents) : "";
}

export function takeAttached(chatId: string): readonly Attachment[] {
  const documents = attachedTo(chatId);
  setAttached(chatId, []);
  return documents;
}

export async function attach(chatId: string, files: readonly File[]): Promise<void> {
  opening.value = [...opening.value, ...files];
  for (const file of files) {
    try {
      const used = attachedTo(chatId).reduce((sum, { text }) => sum + text.length, 0);
      const text = await readDocument(file, MAX_CHARACTERS - used);
      const others = attachedTo(chatId).filter((other) => other.text !== text);
      setAttached(chatId, [...others, { id: newId(), name: file.name, text }]);
    } catch (error) {
      notify(t.notAttached(file.name, (error as Error).message), { kind: "error" });
    }
    opening.value = opening.value.filter((other) => other !== file);
  }
}
