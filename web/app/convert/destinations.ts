// Where a conversion's files are written. No destination ever touches a file that exists already.
//
// That rules out `showSaveFilePicker`, which empties the chosen file before a byte is converted.
import type { WritableFile } from "rwkv-web";
import { holdLock } from "../storage/locks.js";
import { t } from "./strings.js";

/** A finished file that the visitor has still to download. */
export interface Download {
  name: string;
  contents: Blob;
}

/** The place that takes the files of one conversion. */
export interface Destination {
  create(name: string): Promise<WritableFile>;
  /** The files to download. None if they lie on the visitor's disk already. */
  downloads(): Promise<Download[]>;
  /** Removes whatever was written here. */
  discard(): Promise<void>;
}

declare global {
  interface Window {
    /** In Chromium only. */
    showDirectoryPicker?(options: { mode: "readwrite" }): Promise<FileSystemDirectoryHandle>;
  }
}

/** The folder of the origin's private file system in which downloads are staged. */
const STAGING = "rwkv-web-converted";

export function canPickFolder(): boolean {
  return window.showDirectoryPicker !== undefined;
}

/**
 * A folder that the visitor picks, so that the result takes its room only once. It must hold none
 * of `names`. Call this in the click itself. Gives nothing if the picker is closed.
 */
export async function pickFolder(names: readonly string[]): Promise<Destination | undefined> {
  const folder = await window.showDirectoryPicker?.({ mode: "readwrite" }).catch(ignoreAbort);
  if (!folder) return undefined;
  await refuseExisting(folder, names);

  const created: string[] = [];
  return {
    async create(name) {
      await refuseExisting(folder, [name]); // It may have appeared during an earlier file.
      const file = await folder.getFileHandle(name, { create: true });
      created.push(name);
      return file;
    },
    downloads: () => Promise.resolve([]),
    async discard() {
      for (const name of created) await folder.removeEntry(name);
    },
  };
}

/** The browser's storage, from which the files are downloaded once they are whole and verified. */
export function stageForDownload(): Promise<Destination> {
  return stageOnDisk().catch(stageInBlobs);
}

/** Frees what closed tabs left staged. An open tab holds a lock on its own folder. */
export async function sweepStaging(): Promise<void> {
  try {
    const staging = await stagingFolder();
    for await (const id of staging.keys()) {
      await navigator.locks.request(lockName(id), { ifAvailable: true }, async (lock) => {
        if (lock) await staging.removeEntry(id, { recursive: true });
      });
    }
  } catch {
    // There is no storage, so nothing was staged.
  }
}

function ignoreAbort(error: unknown): undefined {
  if (error instanceof DOMException && error.name === "AbortError") return undefined;
  throw error;
}

async function refuseExisting(
  folder: FileSystemDirectoryHandle,
  names: readonly string[],
): Promise<void> {
  // To Windows and macOS, names that differ in case or in Unicode form are one file.
  const comparable = (name: string) => name.normalize().toLowerCase();
  const wanted = new Set(names.map(comparable));
  for await (const existing of folder.keys()) {
    if (wanted.has(comparable(existing))) throw new Error(t.existsInFolder(existing));
  }
}

async function stagingFolder(): Promise<FileSystemDirectoryHandle> {
  const root = await navigator.storage.getDirectory();
  return root.getDirectoryHandle(STAGING, { create: true });
}

function lockName(id: string): string {
  return `${STAGING}:${id}`;
}

/** Stages in the origin's private file system, where only the disk limits the size. */
async function stageOnDisk(): Promise<Destination> {
  if (!("createWritable" in FileSystemFileHandle.prototype)) throw new Error("read-only storage");
  const staging = await stagingFolder();
  const id = crypto.randomUUID();
  const releaseLock = await holdLock(lockName(id));
  const folder = await staging.getDirectoryHandle(id, { create: true });
  return downloadDestination(
    (index) => folder.getFileHandle(String(index), { create: true }),
    () => staging.removeEntry(id, { recursive: true }).finally(releaseLock),
  );
}

/** The last resort. Browsers keep Blobs outside the page's heap, and some move them to disk. */
function stageInBlobs(): Destination {
  function createFile(): Promise<WritableFile> {
    const parts: Blob[] = [];
    function write(bytes: Uint8Array<ArrayBuffer>): void {
      parts.push(new Blob([bytes]));
    }
    return Promise.resolve({
      createWritable: () => Promise.resolve(new WritableStream({ write })),
      getFile: () => Promise.resolve(new Blob(parts)),
    });
  }
  return downloadDestination(createFile, () => Promise.resolve());
}

/** A destination whose files, wherever `createFile` puts them, become downloads. */
function downloadDestination(
  createFile: (index: number) => Promise<WritableFile>,
  discard: () => Promise<void>,
): Destination {
  const files = new Map<string, WritableFile>();
  return {
    async create(name) {
      const file = await createFile(files.size);
      files.set(name, file);
      return file;
    },
    async downloads() {
      const downloads = [];
      for (const [name, file] of files) {
        // With no type, some browsers add ".txt" to the name.
        const contents = new Blob([await file.getFile()], { type: "application/octet-stream" });
        downloads.push({ name, contents });
      }
      return downloads;
    },
    discard,
  };
}
