// Sorting the files of one drop or pick by kind. A model's side files stay with its weights.
import type { GivenFiles } from "../ui/folders.js";
import { type FileKind, kindOf } from "./kinds.js";

/** No model has more files. So many can only be a dataset, and are not looked into one by one. */
export const MAX_MODEL_FILES = 2000;
/** What may lie beside weights: a config, an index of shards, a shard, or rwkv7.c's second file. */
const SIDE_FILE_NAME = /(config|index)\.json$|\.(bin|extra)$/i;
const CONFIG_NAME = /^(adapter_)?config\.json$/i;
/** Binidx, a dataset, is NAME.idx with NAME.bin. The latter has no signature, and may start anyhow. */
const BINIDX_INDEX_NAME = /\.idx$/i;

/** The kind that each file is opened as. A system's hidden files among others are left out. */
export async function sortFiles({ files, folder }: GivenFiles): Promise<Map<File, FileKind>> {
  const isAlone = files.length === 1 && folder === undefined;
  const visible = isAlone ? files : files.filter(({ name }) => !name.startsWith("."));
  if (visible.length > MAX_MODEL_FILES) return new Map(visible.map((file) => [file, "other"]));

  const indexes = visible.filter(({ name }) => BINIDX_INDEX_NAME.test(name));
  const binidxNames = new Set(indexes.map(({ name }) => stemOf(name)));

  const kinds = new Map<File, FileKind>();
  for (const file of visible) {
    const isBinidx = /\.bin$/i.test(file.name) && binidxNames.has(stemOf(file.name));
    kinds.set(file, isBinidx ? "other" : await kindOf(file));
  }
  if (![...kinds.values()].includes("weights")) return kinds;

  // The README and the code in a model's folder are not meant as documents.
  const isModelFolder = folder !== undefined || visible.some(({ name }) => CONFIG_NAME.test(name));
  for (const [file, kind] of kinds) {
    const isSideFile = kind === "other" && (isModelFolder || SIDE_FILE_NAME.test(file.name));
    if (isSideFile || kind === "vocabulary") kinds.set(file, "weights");
  }
  return kinds;
}

function stemOf(name: string): string {
  return name.slice(0, name.lastIndexOf(".")).toLowerCase();
}
