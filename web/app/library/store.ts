// The library: a record in IndexedDB for each item, and its files beside it. All tabs share it.
import { computed, signal } from "@preact/signals";
import { type IDBPDatabase, openDB } from "idb";
import { fileHandle, libraryFolder } from "./folders.js";
import { type Described, ENGINE_PREFIX, type Item, ITEM_VERSION } from "./item.js";
import { Problem, storageProblem } from "./problem.js";

const NAME = "rwkv-web-library";
/** Chrome reports this much as free, however much more there is. */
const MOST_REPORTED_BYTES = 10 * 2 ** 30;
type Database = IDBPDatabase<{ items: { key: string; value: Item } }>;

/** Newest first. Records of a later version are left alone and not shown. */
export const items = signal<readonly Item[]>([]);
export const pageItems = computed(() =>
  items.value.filter(({ id, files }) => files.length && !id.startsWith(ENGINE_PREFIX)),
);
export const storageRefused = signal(false);
/** The browser's own estimate, which is a hint and no promise. `orMore`: it may be far too low. */
export const space = signal<{ used: number; free: number; orMore: boolean } | undefined>(undefined);

const otherTabs = new BroadcastChannel(NAME);
otherTabs.onmessage = () => void refresh();

let opened: Promise<Database> | undefined;

async function open(): Promise<Database> {
  await libraryFolder();
  return openDB(NAME, 1, {
    upgrade: (database) => database.createObjectStore("items", { keyPath: "id" }),
    blocking: () => void opened?.then((database) => database.close()),
    terminated: () => (opened = undefined),
  });
}

async function change<Result>(work: (database: Database) => Promise<Result>): Promise<Result> {
  try {
    return await work(await (opened ??= open()));
  } catch (error) {
    throw storageProblem(error);
  } finally {
    otherTabs.postMessage("changed");
    await refresh();
  }
}

export async function refresh(): Promise<void> {
  try {
    const all = await (await (opened ??= open())).getAll("items");
    items.value = all.filter((i) => i.version === ITEM_VERSION).sort((a, b) => b.added - a.added);
    const { usage = 0, quota = 0 } = await navigator.storage.estimate();
    const free = Math.max(0, quota - usage);
    space.value = quota ? { used: usage, free, orMore: free === MOST_REPORTED_BYTES } : undefined;
  } catch {
    storageRefused.value = true;
  }
}

export function findItem(id: string | undefined): Item | undefined {
  return items.value.find((item) => item.id === id);
}

/** Gives the record that this source already has, or else a new, incomplete one. */
export function addItem(described: Described): Promise<Item> {
  return change(async (database) => {
    const { store, done } = database.transaction("items", "readwrite");
    const known = await store.get(described.id);
    if (known) return known;
    const fresh = { version: ITEM_VERSION, folder: crypto.randomUUID(), added: Date.now() };
    const item = { ...described, ...fresh, complete: false };
    await Promise.all([store.add(item), done]);
    return item;
  });
}

export function updateItem(id: string, changes: Partial<Item>): Promise<void> {
  return change(async (database) => {
    const { store, done } = database.transaction("items", "readwrite");
    const item = await store.get(id);
    await Promise.all([item && store.put({ ...item, ...changes }), done]);
  });
}

/** Puts a whole item under the id of the one that it replaces, whose files then go. */
export function takePlace({ id, replaces, ...rest }: Item): Promise<void> {
  return change(async (database) => {
    const { store, done } = database.transaction("items", "readwrite");
    const [next, old] = await Promise.all([store.get(id), store.get(replaces!)]);
    if (!next) return; // Another tab has done it.
    // It stays as an abandoned copy until its files are gone, which a later visit sees to.
    const retired = old && { ...old, id: `old:${old.folder}`, complete: false, files: [] };
    const puts = [{ ...rest, id: replaces! }, ...(retired ? [retired] : [])].map((i) =>
      store.put(i),
    );
    await Promise.all([...puts, store.delete(id), done]);
    if (retired) await deleteItem(retired).catch(() => undefined);
  });
}

/** Whoever holds this Web Lock may write or delete the item's files. */
export function lockName(id: string): string {
  return `${NAME}:${id}`;
}

export function deleteItem(item: Item): Promise<void> {
  return navigator.locks.request(lockName(item.id), { ifAvailable: true }, async (lock) => {
    if (!lock) throw new Problem("busy", item.name);
    await change(async (database) => {
      // The files go first: a record without them can be deleted again, the reverse cannot.
      const removal = (await libraryFolder()).removeEntry(item.folder, { recursive: true });
      await removal.catch((error: DOMException) => {
        if (error.name !== "NotFoundError") throw new Problem("busy", item.name);
      });
      await database.delete("items", item.id);
    });
  });
}

/** The files of a complete item, under their own names. Nothing is read into memory. */
export async function filesOf(id: string, name: string): Promise<File[]> {
  const item = findItem(id);
  if (!item?.complete) throw new Problem("evicted", name);
  return Promise.all(
    item.files.map(async (file, index) => {
      const stored = await storedFile(item, index);
      if (!stored || stored.size !== file.bytes) throw new Problem("evicted", name);
      return new File([stored], file.name);
    }),
  );
}

/** How much of an item has arrived. */
export async function storedBytes(item: Item): Promise<number> {
  const files = await Promise.all(item.files.map((_, index) => storedFile(item, index)));
  return files.reduce((sum, file) => sum + (file?.size ?? 0), 0);
}

function storedFile(item: Item, index: number): Promise<File | undefined> {
  return fileHandle(item.folder, index)
    .then((handle) => handle.getFile())
    .catch(() => undefined);
}
