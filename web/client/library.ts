// rwkv-web-library.js: the page's library, for an embedded engine. It is fetched when first needed.
// `py/rwkv_web/sources/browser_shelf.py` decides what is kept. A source is a URL or a catalogue name.
import { effect } from "@preact/signals";
import { download, downloads, pause, remove } from "../app/library/downloads.js";
import { entryId, find } from "../app/library/finding.js";
import { probe } from "../app/library/http.js";
import {
  type Described,
  differ,
  ENGINE_PREFIX,
  type Item,
  type ItemFile,
} from "../app/library/item.js";
import { type HubPlace, parsePlace } from "../app/library/places.js";
import { isProblem, type ProblemKind, storageProblem } from "../app/library/problem.js";
import {
  filesOf,
  findItem,
  items,
  refresh,
  storageRefused,
  storedBytes,
  updateItem,
} from "../app/library/store.js";
import type { KeptFile } from "./rwkv-web.js";

/** On a line that neither works nor fails, the copy is taken after this long. */
const FRESHNESS_MILLISECONDS = 5000;

const isUrl = (source: string) => /^https?:/i.test(source);
const entryOf = (name: string) => (parsePlace(name) as HubPlace).entry!;
/** A catalogue model is the item that the page would have stored. */
const idOf = (source: string) =>
  isUrl(source) ? ENGINE_PREFIX + source : entryId(entryOf(source));

export async function canKeep(): Promise<boolean> {
  await refresh();
  return !storageRefused.value;
}

/** The kept copy, unless the server says that it has another file now. */
export async function findCopy(source: string): Promise<File | undefined> {
  const item = findItem(idOf(source));
  if (!item?.complete) return undefined;
  const copy = await filesOf(item.id, item.name).catch(() => undefined);
  // A server that fails, or no longer has the file, leaves the copy as the best there is.
  if (copy && (await isCurrent(source, item.files[0]!).catch(() => true))) return copy[0];
  await discardCopy(source);
  return undefined;
}

async function isCurrent(source: string, kept: ItemFile): Promise<boolean> {
  const signal = AbortSignal.timeout(FRESHNESS_MILLISECONDS);
  if (!isUrl(source)) {
    if (kept.sha256 && kept.sha256 === entryOf(source).sha256) return true;
    const file = (await onHub(source, signal))?.files[0];
    return !file || (file.bytes === kept.bytes && !differ(file.sha256, kept.sha256));
  }
  const same = async (method: string) => {
    const { bytes, mark } = await probe(source, kept.name, signal, undefined, method);
    return !differ(bytes, kept.bytes) && !differ(mark, kept.mark);
  };
  // HEAD starts no transfer, but some servers refuse it, or answer it otherwise.
  return (await same("HEAD").catch(() => false)) || same("GET");
}

/** What a hub lists there, which includes the hashes. */
async function onHub(source: string, signal: AbortSignal): Promise<Described | undefined> {
  const place = parsePlace(source);
  const found = "hub" in place && (await find(place, signal));
  return found && "one" in found ? found.one : undefined;
}

/** Downloads `served`, or what is missing of it. Gives the copy, or else the reason for none. */
export async function addCopy(
  source: string,
  served: ItemFile,
  onProgress: (done: number) => void,
  signal: AbortSignal,
): Promise<File | ProblemKind | "aborted"> {
  const id = idOf(source);
  const report = (done?: number) => void (done === undefined || signal.aborted || onProgress(done));
  const unwatch = effect(() => report(downloads.value.get(id)?.done));
  const stop = () => void pause(id);
  signal.addEventListener("abort", stop);
  try {
    const described = await describe(source, served, signal);
    await settleEarlier(described);
    // Two loads of one file share its download, which either one's abort pauses.
    do signal.throwIfAborted();
    while (!(await download(described)));
    report(served.bytes);
    return (await filesOf(id, described.name))[0]!;
  } catch (error) {
    if (signal.aborted) return "aborted";
    if (!isProblem(error, "network", "server", "rate")) await discardCopy(source);
    return storageProblem(error).kind;
  } finally {
    unwatch();
    signal.removeEventListener("abort", stop);
  }
}

async function describe(source: string, served: ItemFile, signal: AbortSignal): Promise<Described> {
  const listed = await onHub(source, signal).catch(() => undefined);
  if (listed && !isUrl(source)) return listed;
  const file = listed?.files.find(
    ({ name, bytes }) => name === served.name && bytes === served.bytes,
  );
  const sha256 = isUrl(source) ? file?.sha256 : entryOf(source).sha256;
  return {
    id: idOf(source),
    kind: "model",
    name: served.name,
    link: source.replace(/^modelscope:/, ""),
    files: [{ ...served, sha256 }],
  };
}

/** An unfinished download goes on, from the address given now, only if it is of the same file. */
async function settleEarlier({ id, files }: Described): Promise<void> {
  const earlier = findItem(id);
  if (!earlier || earlier.complete) return;
  const [before, now] = [earlier.files[0]!, files[0]!];
  if (differ(before.sha256, now.sha256)) await remove(earlier);
  else if (before.sha256 && now.sha256) await updateItem(id, { files });
}

export async function discardCopy(source: string): Promise<void> {
  const item = findItem(idOf(source));
  if (item) await remove(item).catch(() => undefined);
}

/** Copies of picked files are left out, since nothing could fetch them again. */
async function downloaded(): Promise<Item[]> {
  await refresh();
  return items.value.filter((item) => item.files[0]?.url);
}

async function listing(item: Item): Promise<KeptFile> {
  const { name, complete } = item;
  return {
    source: item.link ?? item.files[0]!.url!,
    name,
    bytes: await storedBytes(item),
    complete,
  };
}

export async function listDownloads(): Promise<KeptFile[]> {
  return Promise.all((await downloaded()).map(listing));
}

/** `spellings` are those of one source. Without them, every download is deleted. */
export async function deleteDownloads(spellings?: string[]): Promise<KeptFile[]> {
  const deleted: KeptFile[] = [];
  for (const item of await downloaded()) {
    const file = await listing(item);
    if (spellings && !spellings.includes(file.source)) continue;
    await remove(item);
    deleted.push(file);
  }
  return deleted;
}
