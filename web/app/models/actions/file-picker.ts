// Model files from the file picker or a drop. Of a folder, only the files directly in it count.
import { type Kind, WEIGHTS_NAME } from "../../../downloads/index.js";
import { pickFiles } from "../../ui/index.js";
import { showOpenFailure } from "../dialog-state.js";
import { t } from "../strings.js";
import { openPicked } from "./open.js";

const MAX_FILES = 2000;
const VOCABULARY_NAME = /^tokenizer\.json$|vocab(?!ulary).*\.(txt|json)$/i;
/** What Hugging Face's libraries call a model's or an adapter's weights, or a shard of them. */
const STANDARD_WEIGHTS_NAME = /^(adapter_)?model(-\d+-of-\d+)?\.safetensors$/i;

/** Opens the picker for files of this kind, or for whatever they turn out to be. */
export async function chooseFiles(kind?: Kind): Promise<void> {
  const files = await pickFiles("");
  if (files.length === 0) return;
  const isOneFile = kind === "state" || kind === "vocabulary";
  await openModelFiles(isOneFile ? files.slice(0, 1) : files, kind);
}

export function chooseFolder(): void {
  const input = document.createElement("input");
  input.type = "file";
  input.webkitdirectory = true;
  input.onchange = () => {
    // The picker gives the subfolders' files too. A file directly inside has the path FOLDER/NAME.
    const pathOf = (file: File) => file.webkitRelativePath.split("/");
    const files = [...(input.files ?? [])].filter((file) => pathOf(file).length === 2);
    const folder = files[0] && pathOf(files[0])[0];
    void openModelFiles(files, undefined, folder);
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

/** A dropped folder's files. It stops reading once there are too many to open. */
async function filesIn(folder: FileSystemDirectoryEntry): Promise<File[]> {
  const reader = folder.createReader();
  const files: File[] = [];
  while (files.length <= MAX_FILES) {
    const entries = await new Promise<FileSystemEntry[]>((resolve, reject) =>
      reader.readEntries(resolve, reject),
    );
    if (entries.length === 0) break;
    for (const entry of entries.filter(({ isFile }) => isFile) as FileSystemFileEntry[]) {
      files.push(await new Promise((resolve, reject) => entry.file(resolve, reject)));
    }
  }
  return files;
}

/** Whether any of the files is named as weights or a vocabulary are. */
export function hasModelFiles(files: readonly File[]): boolean {
  return files.some(({ name }) => WEIGHTS_NAME.test(name) || VOCABULARY_NAME.test(name));
}

/** Opens those of the files that belong to the model. See `openPicked` for the other arguments. */
export async function openModelFiles(all: readonly File[], kind?: Kind, folder?: string) {
  const files = withoutStrayFiles(all);
  if (files.length === 0) showOpenFailure(t.emptyFolder);
  else if (files.length > MAX_FILES) showOpenFailure(t.tooManyFiles(MAX_FILES));
  else await openPicked(files, kind, folder);
}

function withoutStrayFiles(files: readonly File[]): readonly File[] {
  if (files.length === 1) return files;
  const visible = files.filter(({ name }) => !name.startsWith("."));
  if (!visible.some(({ name }) => STANDARD_WEIGHTS_NAME.test(name))) return visible;
  // A Hugging Face folder often holds the model in a second format, and a trainer's files too.
  return visible.filter(({ name }) => STANDARD_WEIGHTS_NAME.test(name) || !WEIGHTS_NAME.test(name));
}
