// Files from the picker or a drop. Of a folder, the files that lie directly in it.
import { importAssistant, isAssistant } from "../assistants/files.js";
import { attach } from "../chat/documents/attachments.js";
import { isChatExport } from "../chat/formats.js";
import { importChatFiles } from "../chat/import-export.js";
import { WEIGHTS } from "../library/finding.js";
import type { Kind } from "../library/item.js";
import { route } from "../ui/route.js";
import { pickFiles } from "../ui/index.js";
import { openPicked } from "./getting.js";
import { prompt } from "./prompt.js";
import { t } from "./strings.js";

const MAX_FILES = 2000;
const VOCABULARY = /^tokenizer\.json$|vocab(?!ulary).*\.(txt|json)$/i;
const USUAL_WEIGHTS = /^(adapter_)?model(-\d+-of-\d+)?\.safetensors$/i;

export async function chooseFiles(kind?: Kind): Promise<void> {
  const files = await pickFiles("");
  const single = kind === "state" || kind === "vocabulary";
  if (files.length) await open(single ? files.slice(0, 1) : files, kind);
}

export function chooseFolder(): void {
  const input = Object.assign(document.createElement("input"), { type: "file" });
  input.webkitdirectory = true;
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    const inside = files.filter((file) => file.webkitRelativePath.split("/").length === 2);
    void open(inside, undefined, inside[0]?.webkitRelativePath.split("/")[0]);
  };
  input.click();
}

export async function openDropped({ items }: DataTransfer): Promise<void> {
  // Items can be read only during the event itself.
  const dropped = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  try {
    const lists = dropped.map(async ({ entry, file }) =>
      entry?.isDirectory ? filesIn(entry as FileSystemDirectoryEntry) : file ? [file] : [],
    );
    const files = (await Promise.all(lists)).flat();
    const folder = dropped.find(({ entry }) => entry?.isDirectory)?.entry?.name;
    const ofModel = folder || files.some(({ name }) => WEIGHTS.test(name) || VOCABULARY.test(name));
    if (files[0] && (await isChatExport(files[0]))) await importChatFiles(files);
    else if (files[0] && (await isAssistant(files[0]))) await importAssistant(files[0]);
    else if (!ofModel && route.value.view === "chat") await attach(route.value.detail ?? "", files);
    else await open(files, undefined, folder);
  } catch (error) {
    prompt.value = { type: "problem", title: t.cannotOpen, error };
  }
}

async function filesIn(folder: FileSystemDirectoryEntry): Promise<File[]> {
  const reader = folder.createReader();
  const files: File[] = [];
  while (files.length <= MAX_FILES) {
    const batch = await new Promise<FileSystemEntry[]>((ok, fail) => reader.readEntries(ok, fail));
    if (!batch.length) break;
    for (const entry of batch.filter(({ isFile }) => isFile) as FileSystemFileEntry[]) {
      files.push(await new Promise((ok, fail) => entry.file(ok, fail)));
    }
  }
  return files;
}

async function open(given: readonly File[], kind?: Kind, folder?: string): Promise<void> {
  let files = given.length === 1 ? given : given.filter(({ name }) => !name.startsWith("."));
  // Such a folder often holds the model twice, and a trainer's files beside it.
  if (files.some(({ name }) => USUAL_WEIGHTS.test(name))) {
    files = files.filter(({ name }) => USUAL_WEIGHTS.test(name) || !WEIGHTS.test(name));
  }
  if (files.length && files.length <= MAX_FILES) return openPicked(files, kind, folder);
  const error = files.length ? t.tooManyFiles(MAX_FILES) : t.emptyFolder;
  prompt.value = { type: "problem", title: t.cannotOpen, error };
}
