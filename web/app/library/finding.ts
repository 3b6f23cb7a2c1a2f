// From a place to the files that make one model there, with their sizes and hashes.
import { type CatalogueEntry, entryTitle } from "./catalogue.js";
import { probe } from "./http.js";
import {
  fileUrl,
  HUB_PATIENCE_MILLISECONDS,
  type HubFile,
  isModelScope,
  type Listing,
  listRepository,
} from "./hub.js";
import type { Described, ItemFile } from "./item.js";
import { decode, type HubPlace, type Place } from "./places.js";
import { isProblem } from "./problem.js";

export type Found =
  /** With `ranges`, its header can be read without fetching the rest. */
  | { one: Described; ranges: boolean }
  /** `gone` is the file that was asked for, if the repository no longer has it. */
  | { choices: Described[]; repo: string; gone?: string };

export const WEIGHTS = /\.(safetensors|st|pth|pt|ckpt|bin|gguf|state)$/i;
export const COMPANION = /^((adapter_)?config\.json|tokenizer\.json|.*vocab.*\.(txt|json))$/i;
const SHARD = /^(.*-)(\d{5})(-of-(\d{5})\.\w+)$/;
const MAX_SHARDS = 1024;
/** The names under which Hugging Face's libraries save weights, beside a config. */
export const USUAL = /^(pytorch_|adapter_)?model[-.]/i;

export const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const folderOf = (path: string) => path.slice(0, path.lastIndexOf("/") + 1);
const withoutShard = (path: string) => path.replace(SHARD, "$1$3");

export function entryId({ repo, path }: Pick<CatalogueEntry, "repo" | "path">): string {
  return `hub:${repo}/${path}`;
}

export async function find(place: Place, signal?: AbortSignal): Promise<Found> {
  return "url" in place ? findAtUrl(place.url, signal) : findInHub(place, signal);
}

async function findAtUrl(url: string, signal?: AbortSignal): Promise<Found> {
  const { pathname, host } = new URL(url);
  const name = decode(baseName(pathname)) || host;
  const [, stem, , tail, count] = SHARD.exec(baseName(pathname)) ?? [];
  const urls = Array.from({ length: Math.min(Number(count ?? 0), MAX_SHARDS) }, (_, index) => {
    return new URL(`./${stem}${String(index + 1).padStart(5, "0")}${tail}`, url).href;
  });
  const { files, ranges } = await describeFiles(urls.length ? urls : [url], signal);
  return { one: { id: `url:${url}`, kind: "model", name, files, link: url }, ranges };
}

export async function describeFiles(urls: readonly string[], signal?: AbortSignal) {
  const files: ItemFile[] = [];
  let ranges = true;
  for (const url of urls) {
    const name = decode(baseName(new URL(url).pathname)) || "model";
    const served = await probe(url, name, signal);
    files.push({ name, url, bytes: served.bytes, mark: served.mark });
    ranges &&= served.ranges;
  }
  return { files, ranges };
}

async function findInHub(place: HubPlace, signal?: AbortSignal): Promise<Found> {
  const { hub, repo, revision, path, entry } = place;
  const isFile = WEIGHTS.test(path);
  let listing: Listing;
  try {
    listing = await listRepository(hub, repo, revision, signal);
  } catch (error) {
    if (isProblem(error, "no-repository") && revision !== "main") {
      return findInHub({ ...place, revision: "main" }, signal);
    }
    if (!isFile || isProblem(error, "gated")) throw error;
    // Some mirrors serve files and no lists, and the hub rations lists more tightly than files.
    const url = fileUrl(hub, repo, revision, path);
    const { bytes } = await probe(url, baseName(path), signal, HUB_PATIENCE_MILLISECONDS).catch(
      // An entry's size is known, and its download can wait for a busy hub.
      (second: unknown) => (entry && isProblem(second, "rate") ? entry : Promise.reject(error)),
    );
    listing = {
      repo,
      revision,
      files: [{ path, bytes: entry?.bytes ?? bytes, sha256: entry?.sha256 }],
    };
  }

  const named = listing.files.find((file) => file.path === path);
  if (named && (isFile || !/\.(json|md)$/i.test(path))) {
    const one = describe(hub, listing, named);
    return {
      one: entry ? { ...one, name: entryTitle(entry), link: entry.name } : one,
      ranges: true,
    };
  }
  const firsts = listing.files.filter(
    (file) => WEIGHTS.test(file.path) && Number(SHARD.exec(file.path)?.[2] ?? 1) === 1,
  );
  const inFolder = firsts.filter((file) => file.path.startsWith(`${path}/`));
  const choices = (inFolder.length ? inFolder : firsts).map((file) => describe(hub, listing, file));
  if (isFile) return { choices, repo, gone: baseName(path) };
  return choices.length === 1 ? { one: choices[0]!, ranges: true } : { choices, repo };
}

function describe(hub: string, { repo, revision, files }: Listing, weights: HubFile): Described {
  const { path } = weights;
  const usual = USUAL.test(baseName(path));
  const belongs = (other: string) =>
    withoutShard(other) === withoutShard(path) ||
    other === `${path}.extra` ||
    (usual && folderOf(other) === folderOf(path) && COMPANION.test(baseName(other)));
  return {
    id: entryId({ repo, path }),
    kind: "model",
    name: usual ? `${baseName(repo)}/${path}` : baseName(path),
    repo,
    link: isModelScope(hub) ? fileUrl(hub, repo, revision, path) : `${repo}/${path}`,
    files: files
      .filter((file) => belongs(file.path))
      .map((file) => ({
        name: baseName(file.path),
        url: fileUrl(hub, repo, revision, file.path),
        bytes: file.bytes,
        sha256: file.sha256,
      })),
  };
}
