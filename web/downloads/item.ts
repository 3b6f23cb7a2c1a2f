// The record of one model, adapter, state or vocabulary in the library. It is a stored format.

export const ITEM_VERSION = 1;

export type Kind = "model" | "adapter" | "state" | "vocabulary";
type Quant = "none" | "int8" | "nf4" | "sf4";

export interface ItemFile {
  name: string;
  /** Absent for a copy of a picked file. */
  url?: string;
  bytes?: number;
  sha256?: string;
  /** Git's hash, which is all that Hugging Face lists for a small file such as a config. */
  gitOid?: string;
  /** The server's ETag, or else its Last-Modified date. */
  mark?: string;
}

/** Files that belong together, whether or not they are stored yet. */
export interface ItemSpec {
  /** Made from where the files come from, so that the same source is never stored twice. */
  id: string;
  kind: Kind;
  name: string;
  files: ItemFile[];
  /** The hub's repository, if the files come from one. */
  repo?: string;
  /** The catalogue name, hub path or URL that finds the files again. See `publicLink`. */
  link?: string;
  /** For an update: the id of the item whose place it takes once it is complete. */
  replaces?: string;
  /** What it was last used with. `vocabulary` is another item's id. */
  quant?: Quant;
  vocabulary?: string;
  alpha?: number;
  layout?: Layout;
  /** For a result of tuning: the system prompt that all of its examples had, which may be empty. */
  tunedSystem?: string;
  /** For a result of tuning: the adapters and the state that it was tuned on top of. */
  tunedOn?: { id?: string; name: string }[];
}

/** Which way round a file holds its square matrices: the engine's option `layout`. */
export type Layout = "canonical" | "web-rwkv";

export interface Item extends ItemSpec {
  version: number;
  /** The name of its folder in the origin private file system. */
  folder: string;
  /** When it was added, in milliseconds since 1970. */
  added: number;
  /** Set once every file is whole and checked. */
  complete: boolean;
}

/** Starts the id of a file that an embedded engine has stored. The page does not list those. */
export const ENGINE_ID_PREFIX = "engine:";

/** The id under which an update is downloaded, beside the item that it will replace. */
export function updateId(id: string): string {
  return `${id} next`;
}

export function totalBytes({ files }: { files: readonly { bytes?: number }[] }): number {
  return files.reduce((sum, file) => sum + (file.bytes ?? 0), 0);
}

/** Whether the files come from a server. Nothing can fetch a picked file again. */
export function isFromServer({ files }: ItemSpec): boolean {
  return files[0]?.url !== undefined;
}

/** Whether a stored file, whole or begun, is the version that is wanted. */
export function isSameFile(stored: ItemFile, wanted: ItemFile): boolean {
  if (wanted.sha256) return stored.sha256?.toLowerCase() === wanted.sha256.toLowerCase();
  if (wanted.gitOid && stored.gitOid) return stored.gitOid === wanted.gitOid;
  // A hub's URL names a commit, so the same URL means the same bytes.
  if (wanted.gitOid) return stored.url === wanted.url;
  if (conflict(stored.bytes, wanted.bytes)) return false;
  // The ETags of two servers cannot be compared.
  return stored.url !== wanted.url || !conflict(stored.mark, wanted.mark);
}

export function hasSameFiles(stored: ItemSpec, wanted: ItemSpec): boolean {
  if (stored.files.length !== wanted.files.length) return false;
  return wanted.files.every((file) => indexOfSameFile(stored, file) >= 0);
}

/** Where an item has this version of the file of this name, or -1. */
export function indexOfSameFile(stored: ItemSpec, wanted: ItemFile): number {
  return stored.files.findIndex((file) => file.name === wanted.name && isSameFile(file, wanted));
}

/** Whether both values are known, and differ. */
function conflict<Value>(a: Value | undefined, b: Value | undefined): boolean {
  return a !== undefined && b !== undefined && a !== b;
}

/** A link that may be shown or shared. A URL loses its password and query, which may be secret. */
export function publicLink(link: string): string {
  if (!isWebUrl(link)) return link;
  const { origin, pathname } = new URL(link);
  return origin + pathname;
}

export function isWebUrl(text: string): boolean {
  return /^https?:\/\//i.test(text) && URL.canParse(text);
}
