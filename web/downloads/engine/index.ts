// rwkv-web-library.js: the download library for an embedded engine. It is fetched when first needed.
import { removeItem } from "../downloads.js";
import { isFromServer, type Item, publicLink } from "../item.js";
import { storedBytes } from "../storage/files.js";
import { libraryState, refreshLibrary } from "../storage/records.js";

export { findCopy, hasCopy, prepareDownload } from "./cache.js";
export { prefetch } from "./prefetch.js";
export { openReader } from "./open-reader.js";

export interface ListedDownload {
  /** Its catalogue name, or its URL without the query. */
  source: string;
  name: string;
  bytes: number;
  complete: boolean;
}

export async function listDownloads(): Promise<ListedDownload[]> {
  return Promise.all((await downloadedItems()).map(describe));
}

/** `spellings` are those of one source. Without them, every download is deleted. */
export async function deleteDownloads(spellings?: string[]): Promise<ListedDownload[]> {
  const all = await downloadedItems();
  const deleted: ListedDownload[] = [];
  for (const item of spellings ? matching(all, spellings) : all) {
    deleted.push(await describe(item));
    await removeItem(item);
  }
  return deleted;
}

/** The download of exactly this URL, or else all that are listed under it, with any query. */
function matching(items: Item[], spellings: string[]): Item[] {
  const exact = items.filter((item) => spellings.includes(linkOf(item)));
  if (exact.length > 0) return exact;
  return items.filter((item) => spellings.includes(publicLink(linkOf(item))));
}

/** Copies of picked files are left out, since nothing could fetch them again. */
async function downloadedItems(): Promise<Item[]> {
  await refreshLibrary();
  return libraryState().items.filter(isFromServer);
}

function linkOf(item: Item): string {
  return item.link ?? item.files[0]!.url!;
}

async function describe(item: Item): Promise<ListedDownload> {
  const { name, complete } = item;
  return { source: publicLink(linkOf(item)), name, bytes: await storedBytes(item), complete };
}
