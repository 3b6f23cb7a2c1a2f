// This tab's downloads and copies. A Web Lock lets one tab at a time write an item.
//
// A stored item is never written again. A newer version is downloaded beside it, as an update, and
// takes its place in `commitUpdates` once it is whole by size and hash.
import { DownloadError, storageError } from "./errors.js";
import { hashedFiles } from "./hashes.js";
import {
  hasSameFiles,
  indexOfSameFile,
  isFromServer,
  isSameFile,
  type Item,
  type ItemFile,
  type ItemSpec,
  totalBytes,
  updateId,
} from "./item.js";
import { Speedometer } from "./speedometer.js";
import { deleteFile, deleteFolder, readFile, storedBytes } from "./storage/files.js";
import {
  addItem,
  deleteItem,
  getItem,
  isBeingWritten,
  libraryState,
  lockName,
  refreshLibrary,
  updateItem,
} from "./storage/records.js";
import type { JobEvent } from "./transfer/protocol.js";
import { runJob } from "./transfer/run-job.js";

export interface DownloadStatus {
  /** `waiting` is for the lock, which another tab holds. */
  phase: "waiting" | "running" | "paused" | "failed";
  done?: number;
  bytesPerSecond?: number;
  /** A busy server has asked for this wait, after which the download goes on. */
  waitSeconds?: number;
  error?: DownloadError;
}

/** `status` is undefined once the item is complete or removed. */
type StatusListener = (id: string, status: DownloadStatus | undefined) => void;
type LocalFiles = readonly (Blob | undefined)[];

const listeners = new Set<StatusListener>();
const running = new Map<string, { pauser: AbortController; ended: Promise<boolean> }>();

/** Gives a function that stops the calls. */
export function onDownloadStatus(listener: StatusListener): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** What to download to have these files: an update, if a complete item has another version. */
export async function planDownload(wanted: ItemSpec): Promise<ItemSpec> {
  const stored = getItem(wanted.id);
  if (!stored?.complete || (await isCurrent(stored, wanted))) return wanted;
  const update = { ...wanted, id: updateId(wanted.id), replaces: wanted.id };
  // An update may have arrived and never have been committed, and be out of date itself.
  const earlier = getItem(update.id);
  if (earlier?.complete && !hasSameFiles(earlier, update)) await removeItem(earlier);
  return update;
}

/** Whether a complete item is the version that is wanted. It is hashed first, if that will tell. */
export async function isCurrent(stored: Item, wanted: ItemSpec): Promise<boolean> {
  if (hasSameFiles(stored, wanted)) return true;
  const lacksHash = (file: ItemFile) =>
    !file.sha256 && wanted.files.some(({ name, sha256 }) => name === file.name && sha256);
  if (!stored.files.some(lacksHash)) return false;
  const files = await hashedFiles(stored).catch(() => stored.files);
  return hasSameFiles({ ...stored, files }, wanted);
}

/**
 * Brings files into the library, or goes on doing so. `localFiles` has, by index, those that are at
 * hand. Gives true once all are there, and false if paused. Fails with a `DownloadError`.
 */
export function download(spec: ItemSpec, localFiles: LocalFiles = []): Promise<boolean> {
  const known = running.get(spec.id);
  if (known) return known.ended;
  const pauser = new AbortController();
  const ended = run(spec, localFiles, pauser.signal).finally(() => running.delete(spec.id));
  running.set(spec.id, { pauser, ended });
  return ended;
}

export async function pauseDownload(id: string): Promise<void> {
  const job = running.get(id);
  job?.pauser.abort();
  await job?.ended.catch(() => undefined);
}

/** Deletes an item, complete or not. */
export async function removeItem(item: Item): Promise<void> {
  await pauseDownload(item.id);
  if (getItem(item.id)) await deleteItem(item);
  report(item.id, undefined);
}

function report(id: string, status: DownloadStatus | undefined): void {
  for (const listener of listeners) listener(id, status);
}

async function run(spec: ItemSpec, localFiles: LocalFiles, signal: AbortSignal): Promise<boolean> {
  const { id } = spec;
  try {
    report(id, { phase: (await isBeingWritten(id)) ? "waiting" : "running" });
    await navigator.locks.request(lockName(id), { signal }, async () => {
      const item = await addItem(spec);
      if (!item.complete) await fill(await retarget(item, spec), localFiles, signal);
    });
    await refreshLibrary();
    report(id, undefined);
    return true;
  } catch (cause) {
    const error = storageError(cause);
    await refreshLibrary();
    if (isFromServer(spec)) {
      report(id, signal.aborted ? { phase: "paused" } : { phase: "failed", error });
    } else {
      await dropUnfinishedCopy(id);
    }
    if (signal.aborted) return false;
    throw error;
  }
}

/** A copy of picked files cannot be resumed. */
async function dropUnfinishedCopy(id: string): Promise<void> {
  const item = getItem(id);
  if (item && !item.complete) await deleteItem(item).catch(() => undefined);
  report(id, undefined);
}

/**
 * Points an unfinished item at the files that are wanted now, which may be newer or on another hub.
 * What has arrived of each unchanged file stays.
 */
async function retarget(item: Item, wanted: ItemSpec): Promise<Item> {
  const wantedByName = new Map(wanted.files.map((file) => [file.name, file]));
  const hasSameNames =
    item.files.length === wantedByName.size &&
    item.files.every((file) => wantedByName.has(file.name));
  let files: ItemFile[] = [];
  if (hasSameNames) {
    for (const [index, begun] of item.files.entries()) {
      const file = wantedByName.get(begun.name)!;
      const isUnchanged = isSameFile(begun, file);
      if (!isUnchanged) await deleteFile(item, index);
      files.push(isUnchanged ? { ...begun, url: file.url } : file);
    }
  } else {
    await deleteFolder(item);
    files = wanted.files;
  }
  const changes = { files, link: wanted.link };
  await updateItem(item.id, changes);
  return { ...item, ...changes };
}

/** Has a worker fetch or copy what the item lacks, and marks it complete. */
async function fill(item: Item, given: LocalFiles, signal: AbortSignal): Promise<void> {
  const lacking = totalBytes(item) - (await storedBytes(item));
  const { space } = libraryState();
  if (space && !space.orMore && lacking > space.free) throw new DownloadError("storage-full", {});
  report(item.id, { phase: "running" });

  const speedometer = new Speedometer();
  function onEvent(event: JobEvent): void {
    if (event.type === "files-changed") {
      // If this is lost, a resumed download only starts again.
      updateItem(item.id, { files: event.files }).catch(() => undefined);
    } else if (event.type === "rate-limited") {
      report(item.id, { phase: "running", done: event.done, waitSeconds: event.seconds });
    } else {
      const bytesPerSecond = speedometer.measure(event.done);
      report(item.id, { phase: "running", done: event.done, bytesPerSecond });
    }
  }
  const localFiles = await Promise.all(
    item.files.map(async (file, index) => given[index] ?? unchangedFile(item, file)),
  );
  const { files } = await runJob({ type: "store", item, localFiles }, onEvent, signal);
  await updateItem(item.id, { files, complete: true });
}

/** The stored file that an update shares with the item it replaces, such as all but a config. */
async function unchangedFile(update: Item, file: ItemFile): Promise<File | undefined> {
  const old = getItem(update.replaces);
  if (!old || !file.sha256) return undefined;
  const index = indexOfSameFile(old, file);
  return index < 0 ? undefined : readFile(old, index);
}
