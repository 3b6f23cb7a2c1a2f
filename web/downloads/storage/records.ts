// The library's records: one in IndexedDB for each item. All tabs of an origin share them.
import { type IDBPDatabase, openDB } from "idb";
import { DownloadError, storageError } from "../errors.js";
import { isFromServer, type Item, ITEM_VERSION, type ItemSpec } from "../item.js";
import { typeAt } from "./file-type.js";
import { deleteFolder, readFile, rootFolder } from "./files.js";

const DATABASE_NAME = "rwkv-web-library";
/** Chrome reports at most this much as free, however much more there is. */
const CHROME_MAX_FREE_BYTES = 10 * 2 ** 30;

type Database = IDBPDatabase<{ items: { key: string; value: Item } }>;

/** The browser's estimate of its storage, which is a hint and no promise. */
export interface Space {
  used: number;
  free: number;
  /** Whether `free` may be far too low. */
  orMore: boolean;
}

/** The library as it was last read. */
export interface LibraryState {
  /** Newest first. Records of a later version are left alone, and not listed. */
  items: readonly Item[];
  space?: Space;
  /** As in a private window, or without HTTPS. */
  isRefused: boolean;
}

let state: LibraryState = { items: [], isRefused: false };
const listeners = new Set<(state: LibraryState) => void>();
let connection: Promise<Database> | undefined;

const otherTabs = new BroadcastChannel(DATABASE_NAME);
otherTabs.onmessage = () => void refreshLibrary();

export function libraryState(): LibraryState {
  return state;
}

/** The listener is called after every change, in this tab or another. */
export function onLibraryChange(listener: (state: LibraryState) => void): void {
  listeners.add(listener);
}

export function getItem(id: string | undefined): Item | undefined {
  return state.items.find((item) => item.id === id);
}

/** Reads the records again. */
export async function refreshLibrary(): Promise<void> {
  try {
    const records = await (await database()).getAll("items");
    const items = records.filter((item) => item.version === ITEM_VERSION);
    publish({ items: items.sort((a, b) => b.added - a.added) });
    publish({ space: await estimateSpace() });
  } catch {
    publish({ isRefused: true });
  }
}

/** Reads the records, and deletes what a closed tab left that nothing can finish. */
export async function openLibrary(): Promise<void> {
  await refreshLibrary();
  const abandoned = state.items.filter((item) => !item.complete && !isFromServer(item));
  await Promise.allSettled(abandoned.map(deleteItem));
}

/** Gives the record that has this id already, or else a new, incomplete one. */
export function addItem(spec: ItemSpec): Promise<Item> {
  return write(async (records) => {
    const { store, done } = records.transaction("items", "readwrite");
    const known = await store.get(spec.id);
    if (known) return known;
    const item = {
      ...spec,
      version: ITEM_VERSION,
      folder: crypto.randomUUID(),
      added: Date.now(),
      complete: false,
    };
    await Promise.all([store.add(item), done]);
    return item;
  });
}

export function updateItem(id: string, changes: Partial<Item>): Promise<void> {
  return write(async (records) => {
    const { store, done } = records.transaction("items", "readwrite");
    const item = await store.get(id);
    await Promise.all([item && store.put({ ...item, ...changes }), done]);
  });
}

/**
 * Puts complete updates in the places of the items that they replace, all at once, and then deletes
 * the old files. Any other id is passed over: it is no update, or another tab has been here first.
 */
export async function commitUpdates(ids: readonly string[]): Promise<void> {
  const retired = await write(async (records) => {
    const { store, done } = records.transaction("items", "readwrite");
    const replaced: Item[] = [];
    for (const id of ids) {
      const update = await store.get(id);
      if (!update?.complete || !update.replaces) continue;
      const old = await store.get(update.replaces);
      await store.put(successorOf(old, update));
      await store.delete(id);
      if (!old) continue;
      // This record names the old folder until that is gone. `openLibrary` finishes the job.
      const leftover = { ...old, id: `old:${old.folder}`, complete: false, files: [] };
      await store.put(leftover);
      replaced.push(leftover);
    }
    await done;
    return replaced;
  });
  await Promise.allSettled(retired.map(deleteItem));
}

/** The update under the old id, with what the user chose for the old item. Alpha may have changed. */
function successorOf(old: Item | undefined, { replaces, ...update }: Item): Item {
  return {
    ...update,
    id: replaces!,
    name: old?.name ?? update.name,
    quant: update.quant ?? old?.quant,
    vocabulary: update.vocabulary ?? old?.vocabulary,
  };
}

/** Whoever holds this Web Lock may write or delete the item's files. */
export function lockName(id: string): string {
  return `${DATABASE_NAME}:${id}`;
}

/** Whether some tab is writing this item. */
export async function isBeingWritten(id: string): Promise<boolean> {
  const { held = [] } = await navigator.locks.query();
  return held.some((lock) => lock.name === lockName(id));
}

export function deleteItem(item: Item): Promise<void> {
  return navigator.locks.request(lockName(item.id), { ifAvailable: true }, async (lock) => {
    if (!lock) throw new DownloadError("busy", {});
    await write(async (records) => {
      // The files go first: a record without files can be deleted again, but not the reverse.
      await deleteFolder(item);
      await records.delete("items", item.id);
    });
  });
}

/** The files of a complete item, under their own names. Nothing is read into memory. */
export async function storedFiles(id: string | undefined, name: string): Promise<File[]> {
  const item = getItem(id);
  const evicted = new DownloadError("evicted", { file: name });
  if (!item?.complete) throw evicted;
  return Promise.all(
    item.files.map(async (file, index) => {
      const stored = await readFile(item, index);
      if (!stored || stored.size !== file.bytes) throw evicted;
      return new File([stored], file.name, { type: typeAt({ folder: item.folder, index }) });
    }),
  );
}

function database(): Promise<Database> {
  connection ??= openDatabase();
  return connection;
}

async function openDatabase(): Promise<Database> {
  await rootFolder(); // Records are of no use where files are refused.
  return openDB(DATABASE_NAME, 1, {
    upgrade: (records) => records.createObjectStore("items", { keyPath: "id" }),
    blocking: () => void connection?.then((records) => records.close()),
    terminated: () => (connection = undefined),
  });
}

/** Makes a change, and tells this tab's listeners and the other tabs. */
async function write<Result>(change: (records: Database) => Promise<Result>): Promise<Result> {
  try {
    return await change(await database());
  } catch (error) {
    throw storageError(error);
  } finally {
    otherTabs.postMessage("changed");
    await refreshLibrary();
  }
}

async function estimateSpace(): Promise<Space | undefined> {
  const { usage = 0, quota } = await navigator.storage.estimate();
  if (!quota) return undefined;
  const free = Math.max(0, quota - usage);
  return { used: usage, free, orMore: free === CHROME_MAX_FREE_BYTES };
}

function publish(changes: Partial<LibraryState>): void {
  state = { ...state, ...changes };
  for (const listener of listeners) listener(state);
}
