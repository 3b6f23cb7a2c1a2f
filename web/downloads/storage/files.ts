// The stored bytes: `rwkv-web/{folder}/{index of the file}` in the origin private file system.
// Files are numbered, since a name from elsewhere may be one that the file system refuses.
import { DownloadError } from "../errors.js";
import type { Item } from "../item.js";

export async function rootFolder(): Promise<FileSystemDirectoryHandle> {
  const root = await navigator.storage.getDirectory();
  return root.getDirectoryHandle("rwkv-web", { create: true });
}

export async function fileHandle(
  folder: string,
  index: number,
  options?: { create: boolean },
): Promise<FileSystemFileHandle> {
  const directory = await (await rootFolder()).getDirectoryHandle(folder, options);
  return directory.getFileHandle(String(index), options);
}

/** As much of one of an item's files as has arrived. */
export function readFile(item: Item, index: number): Promise<File | undefined> {
  return fileHandle(item.folder, index)
    .then((handle) => handle.getFile())
    .catch(() => undefined);
}

/** How much of an item has arrived. */
export async function storedBytes(item: Item): Promise<number> {
  const files = await Promise.all(item.files.map((_, index) => readFile(item, index)));
  return files.reduce((sum, file) => sum + (file?.size ?? 0), 0);
}

export function deleteFile(item: Item, index: number): Promise<void> {
  const removal = rootFolder()
    .then((root) => root.getDirectoryHandle(item.folder))
    .then((folder) => folder.removeEntry(String(index)));
  return removal.catch(ignoreAbsence);
}

export async function deleteFolder(item: Item): Promise<void> {
  const root = await rootFolder();
  await root.removeEntry(item.folder, { recursive: true }).catch(ignoreAbsence);
}

/** A file that cannot be removed is open in another tab. */
function ignoreAbsence(error: DOMException): void {
  if (error.name !== "NotFoundError") throw new DownloadError("busy", {});
}
