// Where a conversion is written: a file that the visitor names, or a download that is staged first.
import type { WritableFile } from "rwkv-web";

export interface Place {
  open(name: string): Promise<WritableFile>;
  /** What is left for the visitor to download. */
  downloads(): Promise<{ name: string; contents: Blob }[]>;
  /** Removes whatever was written here. */
  discard(): Promise<void>;
}

interface Picker {
  showSaveFilePicker?(options: { suggestedName: string }): Promise<Removable>;
}
type Removable = FileSystemFileHandle & { remove?(): Promise<void> };

const STAGING = "rwkv-web-converted";

const endingOf = (name: string) => name.slice(name.lastIndexOf(".")).toLowerCase();

/**
 * Call it in the click itself. It rejects with an AbortError if the visitor closes the picker.
 * The picker empties the file that is chosen, so it is used only where it cannot list an input.
 */
export async function choosePlace(
  names: readonly string[],
  inputs: readonly File[],
): Promise<Place> {
  const [picker, ending] = [window as Picker, endingOf(names[0]!)];
  const isSafe = names.length === 1 && !inputs.some(({ name }) => endingOf(name) === ending);
  if (isSafe && picker.showSaveFilePicker) {
    const types = [{ accept: { "application/x-rwkv-model": [ending] } }];
    try {
      const options = { suggestedName: names[0]!, types, excludeAcceptAllOption: true };
      return await picked(await picker.showSaveFilePicker(options));
    } catch (error) {
      if ((error as Error).name === "AbortError") throw error; // Otherwise a frame may not ask.
    }
  }
  return staged().catch(inBlobs);
}

/** Frees what tabs that are gone left staged. A tab holds a lock on its own folder. */
export async function sweep(): Promise<void> {
  try {
    const staging = await stagingFolder();
    for await (const name of staging.keys()) {
      await navigator.locks.request(`${STAGING}:${name}`, { ifAvailable: true }, async (lock) => {
        if (lock) await staging.removeEntry(name, { recursive: true });
      });
    }
  } catch {
    // There is no storage, so nothing was staged.
  }
}

/** The browser writes beside the file, and puts the result in its place once it is whole. */
async function picked(handle: Removable): Promise<Place> {
  const before = await handle.getFile().catch(() => undefined);
  return {
    open: () => Promise.resolve(handle),
    downloads: () => Promise.resolve([]),
    async discard() {
      const { size, lastModified } = await handle.getFile();
      const isOldFile = size > 0 && lastModified === before?.lastModified;
      if (!isOldFile) await handle.remove?.();
    },
  };
}

async function stagingFolder(): Promise<FileSystemDirectoryHandle> {
  return (await navigator.storage.getDirectory()).getDirectoryHandle(STAGING, { create: true });
}

/** In the origin's private file system, so that the size is limited by the disk. */
async function staged(): Promise<Place> {
  if (!("createWritable" in FileSystemFileHandle.prototype)) throw new Error("read-only storage");
  const staging = await stagingFolder();
  const id = crypto.randomUUID();
  const release = await new Promise<() => void>((held, refused) => {
    navigator.locks.request(`${STAGING}:${id}`, () => new Promise<void>(held)).catch(refused);
  });
  const folder = await staging.getDirectoryHandle(id, { create: true });
  return forDownload(
    (index) => folder.getFileHandle(String(index), { create: true }),
    () => staging.removeEntry(id, { recursive: true }).finally(release),
  );
}

/** The last resort. Browsers keep Blobs outside the page's heap, and some move them to disk. */
function inBlobs(): Place {
  return forDownload(() => {
    const parts: Blob[] = [];
    const write = (bytes: Uint8Array<ArrayBuffer>) => void parts.push(new Blob([bytes]));
    return Promise.resolve({
      createWritable: () => Promise.resolve(new WritableStream({ write })),
      getFile: () => Promise.resolve(new Blob(parts)),
    });
  });
}

function forDownload(
  create: (index: number) => Promise<WritableFile>,
  discard = () => Promise.resolve(),
): Place {
  const files = new Map<string, WritableFile>();
  // With no type, some browsers add ".txt" to the name.
  const contentsOf = async (file: WritableFile) =>
    new Blob([await file.getFile()], { type: "application/octet-stream" });
  return {
    async open(name) {
      const file = await create(files.size);
      files.set(name, file);
      return file;
    },
    downloads: () =>
      Promise.all(
        [...files].map(async ([name, file]) => ({ name, contents: await contentsOf(file) })),
      ),
    discard,
  };
}
