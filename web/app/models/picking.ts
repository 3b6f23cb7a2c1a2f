// Files from the picker or a drop. Of a folder, the files that lie directly in it.
import { type Kind, WEIGHTS_NAME } from "../../downloads/index.js";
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
  if (files.length) await openModelFiles(single ? files.slice(0, 1) : files, kind);
}

export function chooseFolder(): void {
  const input = Object.assign(document.createElement("input"), { type: "file" });
  input.webkitdirectory = true;
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    const inside = files.filter((file) => file.webkitRelativePath.split("/").length === 2);
    void openModelFiles(inside, undefined, inside[0]?.webkitRelativePath.split("/")[0]);
  };
  input.click();
}

/** The files of a drop. Call it during the event, after which its items cannot be read. */
export async function readDrop(data: DataTransfer): Promise<{ files: File[]; folder?: string }> {
  const dropped = [...data.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const files: File[] = [];
  let folder: string | undefined;
  for (const { entry, file } of dropped) {
    if (entry?.isDirectory) {
      folder ??= entry.name;
      files.push(...(await filesIn(entry as FileSystemDirectoryEntry)));
    } else if (file) {
      files.push(file);
    }
  }
  return { files, folder };
}

/** Whether any of the files is named as weights or a vocabulary are. */
export function hasModelFiles(files: readonly File[]): boolean {
  return files.some(({ name }) => WEIGHTS_NAME.test(name) || VOCABULARY.test(name));
}

export function showOpenFailure(error: unknown): void {
  prompt.value = { type: "problem", title: t.cannotOpen, error };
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

export async function openModelFiles(
  given: readonly File[],
  kind?: Kind,
  folder?: string,
): Promise<void> {
  let files = given.length === 1 ? given : given.filter(({ name }) => !name.startsWith("."));
  // Such a folder often holds the model twice, and a trainer's files beside it.
  if (files.some(({ name }) => USUAL_WEIGHTS.test(name))) {
    files = files.filter(({ name }) => USUAL_WEIGHTS.test(name) || !WEIGHTS_NAME.test(name));
  }
  if (files.length && files.length <= MAX_FILES) return openPicked(files, kind, folder);
  const error = files.length ? t.tooManyFiles(MAX_FILES) : t.emptyFolder;
  prompt.value = { type: "problem", title: t.cannotOpen, error };
}
