// The library as an embedded engine's download cache. `py/rwkv_web/sources/browser.py` calls it.
// A `source` is a file's URL or a catalogue name.
import {
  download,
  isCurrent,
  onDownloadStatus,
  pauseDownload,
  planDownload,
  removeItem,
} from "../downloads.js";
import { DownloadError, hasReason, storageError } from "../errors.js";
import { verifyOnServer } from "../hashes.js";
import type { RangeReader } from "../http/range-reader.js";
import { hubItemId, parseCatalogueName, parseLocation } from "../hubs/addresses.js";
import { DEFAULT_HUBS } from "../hubs/catalogue.js";
import { ENGINE_ID_PREFIX, hasSameFiles, type Item, type ItemSpec, updateId } from "../item.js";
import { describeUrl, lookUpFiles, REVALIDATION_MILLISECONDS } from "../lookup.js";
import { commitUpdates, getItem, refreshLibrary, storedFiles } from "../storage/records.js";

/** What the server says of a stored copy. Python's `Freshness` explains each. */
type Freshness = "current" | "outdated" | "unconfirmed" | "removed";
type OnProgress = (done: number) => void;

export async function hasCopy(source: string): Promise<boolean> {
  await refreshLibrary();
  return getItem(itemId(source))?.complete ?? false;
}

/** Whether a download has been begun, as of the last call of `hasCopy`. */
export function hasRecord(source: string): boolean {
  return getItem(itemId(source)) !== undefined;
}

/** Deletes the copy, complete or not. */
export function removeCopy(source: string): Promise<void> {
  return removeQuietly(itemId(source));
}

export async function findCopy(source: string) {
  if (!(await hasCopy(source))) return undefined;
  const item = getItem(itemId(source))!;
  const files = await storedFiles(item.id, item.name).catch(() => undefined);
  if (files) return { file: files[0]!, freshness: await revalidate(source, item) };
  await removeItem(item).catch(() => undefined); // The browser has evicted its file.
  return undefined;
}

/** Prepares to store the file that the reader has opened. */
export async function prepareDownload(source: string, reader: RangeReader, signal: AbortSignal) {
  await refreshLibrary();
  return new FileDownload(await describe(source, reader, signal), reader);
}

/** The download of one file. An older copy stays in use until `commit`. */
class FileDownload {
  constructor(
    private readonly wanted: ItemSpec,
    private readonly reader: RangeReader,
  ) {}

  /** Fetches the file, or what is missing of it, and checks it. */
  async run(onProgress: OnProgress, signal: AbortSignal): Promise<void> {
    const spec = await planDownload(this.wanted);
    const stopListening = onDownloadStatus((id, status) => {
      if (id === spec.id && status?.done !== undefined && !signal.aborted) onProgress(status.done);
    });
    const pause = () => void pauseDownload(spec.id);
    signal.addEventListener("abort", pause);
    try {
      // Two loads of one file share its download, which either one's abort pauses.
      let isComplete = false;
      while (!isComplete) {
        signal.throwIfAborted();
        isComplete = await download(spec, [this.reader.whole]);
      }
    } catch (error) {
      if (hasReason(error, "wrong-hash")) await removeQuietly(spec.id);
      throw error;
    } finally {
      stopListening();
      signal.removeEventListener("abort", pause);
    }
  }

  /** Lets the download replace any older copy, and gives it. */
  async commit(): Promise<File> {
    const { id, name } = this.wanted;
    const stored = getItem(id);
    if (!stored || !(await isCurrent(stored, this.wanted))) await commitUpdates([updateId(id)]);
    // The server may have replaced the file between the reader's first request and the download.
    const committed = getItem(id);
    if (committed && !hasSameFiles(committed, this.wanted)) {
      throw new DownloadError("changed", { file: name });
    }
    const [file] = await storedFiles(id, name);
    return file!;
  }

  /** Deletes all that is stored of this version of the file. An older copy stays. */
  async discard(): Promise<void> {
    const spec = await planDownload(this.wanted);
    await removeQuietly(spec.id);
  }

  verify(onProgress: OnProgress, signal: AbortSignal): Promise<void> {
    const report = (done: number) => {
      if (!signal.aborted) onProgress(done);
    };
    return verifyOnServer(this.wanted.files, report, signal).catch((error: unknown) => {
      throw storageError(error);
    });
  }
}

/** A catalogue model is the item that the page would store, so that one download serves both. */
function itemId(source: string): string {
  const location = parseCatalogueName(source, DEFAULT_HUBS);
  return location ? hubItemId(location) : ENGINE_ID_PREFIX + source;
}

async function revalidate(source: string, item: Item): Promise<Freshness> {
  const stored = item.files[0]!;
  const entry = parseCatalogueName(source, DEFAULT_HUBS)?.entry;
  if (entry?.sha256 && entry.sha256 === stored.sha256) return "current";
  const signal = AbortSignal.timeout(REVALIDATION_MILLISECONDS);
  try {
    const now = entry
      ? await listedOnHub(source, signal)
      : { ...item, files: [await describeUrl(source, stored, signal)] };
    if (!now) return "removed";
    return (await isCurrent(item, now)) ? "current" : "outdated";
  } catch (error) {
    return hasReason(error, "not-found") ? "removed" : "unconfirmed";
  }
}

/** The file as the reader found it, with its hash if a hub or the catalogue gives one. */
async function describe(source: string, reader: RangeReader, signal: AbortSignal) {
  const entry = parseCatalogueName(source, DEFAULT_HUBS)?.entry;
  const listed = await listedOnHub(source, signal).catch(() => undefined);
  if (entry && listed) return listed;

  const { name, url, size: bytes, validator: mark } = reader;
  const listedFile = listed?.files.find((file) => file.name === name && file.bytes === bytes);
  const sha256 = entry ? entry.sha256 : listedFile?.sha256;
  const files = [{ name, url, bytes, mark, sha256 }];
  return {
    id: itemId(source),
    kind: "model",
    name,
    link: entry?.name ?? source,
    files,
  } as ItemSpec;
}

/** What a hub lists at this source, which includes the hashes. */
async function listedOnHub(source: string, signal: AbortSignal): Promise<ItemSpec | undefined> {
  const location = parseLocation(source, DEFAULT_HUBS);
  if ("url" in location) return undefined;
  const found = await lookUpFiles(location, signal);
  return "spec" in found ? found.spec : undefined;
}

async function removeQuietly(id: string): Promise<void> {
  const item = getItem(id);
  if (item) await removeItem(item).catch(() => undefined);
}
