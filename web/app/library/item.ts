// The record of one model, adapter, state or vocabulary in the library.
import type { Quant } from "rwkv-web";

export type Kind = "model" | "adapter" | "state" | "vocabulary";

export interface ItemFile {
  name: string;
  /** Absent for a copy of a picked file. */
  url?: string;
  bytes?: number;
  sha256?: string;
  /** The server's ETag or date, which tells that a file without a hash has been replaced. */
  mark?: string;
}

/** Files that belong together, before or after they are stored. */
export interface Described {
  /** Says where the files come from, so that the same source is never stored twice. */
  id: string;
  kind: Kind;
  name: string;
  files: ItemFile[];
  /** The hub's repository. Its sizes are binding, where a plain server's may change. */
  repo?: string;
  /** What `?model=` takes to offer the same files to someone else. */
  link?: string;
  /** The item that this one takes the place of, once it is whole. */
  replaces?: string;
  /** What it was last used with. `vocabulary` is another item's id. */
  quant?: Quant;
  vocabulary?: string;
  alpha?: number;
}

export interface Item extends Described {
  version: number;
  folder: string;
  added: number;
  /** Set once every file is whole and checked. */
  complete: boolean;
}

export const ITEM_VERSION = 1;

/** Starts the id of a single file that an embedded engine has kept. The page does not offer those. */
export const ENGINE_PREFIX = "engine:";

export const differ = (a: unknown, b: unknown) => a !== undefined && b !== undefined && a !== b;

/** By their hashes or, where one has none, by their sizes and their server's marks. */
export function sameFiles({ files: ours }: Described, { files: theirs }: Described): boolean {
  const same = (file: ItemFile, other: ItemFile) =>
    file.sha256 && other.sha256
      ? file.sha256.toLowerCase() === other.sha256.toLowerCase()
      : !differ(file.bytes, other.bytes) &&
        !(file.url === other.url && differ(file.mark, other.mark));
  return ours.length === theirs.length && ours.every((file, index) => same(file, theirs[index]!));
}

export function bytesOf({ files }: { files: readonly { bytes?: number }[] }): number {
  return files.reduce((sum, file) => sum + (file.bytes ?? 0), 0);
}
