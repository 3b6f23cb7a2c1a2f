// From a location to the files that make one model there, with their sizes and hashes.
import { hasReason } from "./errors.js";
import {
  baseName,
  COMPANION_NAME,
  folderName,
  HUGGING_FACE_NAME,
  nameInUrl,
  shardPaths,
  WEIGHTS_NAME,
} from "./file-names.js";
import { type FileStatus, probe } from "./http/request.js";
import {
  hubFileUrl,
  hubItemId,
  type HubLocation,
  isModelScope,
  type ModelLocation,
} from "./hubs/addresses.js";
import { entryTitle } from "./hubs/catalogue.js";
import { HUB_TIMEOUT_MILLISECONDS, type Listing, listRepository } from "./hubs/listing.js";
import { isSameFile, type ItemFile, type ItemSpec } from "./item.js";

/** How long a server gets to say whether a stored copy is current, before the copy is used. */
export const REVALIDATION_MILLISECONDS = 5000;

export type LookupResult =
  /** With `hasRanges`, its header can be read without fetching the rest. */
  | { spec: ItemSpec; hasRanges: boolean }
  /** `gone` is the file that was asked for, if the repository no longer has it. */
  | { choices: ItemSpec[]; repo: string; gone?: string };

export function lookUpFiles(at: ModelLocation, signal?: AbortSignal): Promise<LookupResult> {
  return "url" in at ? lookUpUrl(at.url, signal) : lookUpInHub(at, signal);
}

/** The file at a plain URL as its server has it now. `stored` is what was downloaded from there. */
export async function describeUrl(
  url: string,
  stored?: ItemFile,
  signal?: AbortSignal,
): Promise<ItemFile> {
  const name = stored?.name ?? fileNameAt(url);
  // HEAD starts no transfer, but a server may refuse it, or answer it otherwise than a GET.
  const head = await probe(url, name, { method: "HEAD", signal }).catch(() => undefined);
  const file = head && fileAt(url, name, head);
  if (file && (!stored || isSameFile(stored, file))) return file;
  return fileAt(url, name, await probe(url, name, { signal }));
}

export function fileNameAt(url: string): string {
  return nameInUrl(url) || "model";
}

function fileAt(url: string, name: string, { bytes, validator }: FileStatus): ItemFile {
  return { name, url, bytes, mark: validator };
}

async function lookUpUrl(url: string, signal?: AbortSignal): Promise<LookupResult> {
  const shards = shardPaths(baseName(new URL(url).pathname));
  const urls = shards.length > 1 ? shards.map((shard) => new URL(`./${shard}`, url).href) : [url];
  const files: ItemFile[] = [];
  let hasRanges = true;
  for (const fileUrl of urls) {
    const status = await probe(fileUrl, fileNameAt(fileUrl), { signal });
    files.push(fileAt(fileUrl, fileNameAt(fileUrl), status));
    hasRanges &&= status.hasRanges;
  }
  const name = nameInUrl(url) || new URL(url).host;
  return { spec: { id: `url:${url}`, kind: "model", name, files, link: url }, hasRanges };
}

async function lookUpInHub(at: HubLocation, signal?: AbortSignal): Promise<LookupResult> {
  const { repo, path, entry } = at;
  const listing = await listOrProbe(at, signal);
  const specAt = (weightsPath: string) => specOf({ ...at, path: weightsPath }, listing);

  // A link to a config, an index or a README stands for the model beside it.
  const isAboutModel = /\.(json|md)$/i.test(path);
  if (!isAboutModel && listing.files.some((file) => file.path === path)) {
    const named = entry ? { name: entryTitle(entry), link: entry.name } : {};
    return { spec: { ...specAt(path), ...named }, hasRanges: true };
  }

  const models = listing.files
    .map((file) => file.path)
    .filter((other) => WEIGHTS_NAME.test(other) && shardPaths(other)[0] === other);
  const folder = isAboutModel ? folderName(path) : `${path}/`;
  const inFolder = models.filter((other) => other.startsWith(folder));
  const choices = (inFolder.length > 0 ? inFolder : models).map(specAt);
  if (WEIGHTS_NAME.test(path)) return { choices, repo, gone: baseName(path) };
  return choices.length === 1 ? { spec: choices[0]!, hasRanges: true } : { choices, repo };
}

/** The repository's files or, where the hub will not list them, the one file that is named. */
async function listOrProbe(at: HubLocation, signal?: AbortSignal): Promise<Listing> {
  try {
    return await listRepository(at, signal);
  } catch (listingError) {
    if (hasReason(listingError, "no-repository") && at.revision !== "main") {
      return listOrProbe({ ...at, revision: "main" }, signal); // The commit has been rewritten.
    }
    if (!WEIGHTS_NAME.test(at.path) || hasReason(listingError, "gated")) throw listingError;

    // Some mirrors serve files and no lists, and the hub rations lists more tightly than files.
    const { path, revision, entry } = at;
    let status: FileStatus | undefined;
    try {
      const options = { signal, timeout: HUB_TIMEOUT_MILLISECONDS };
      status = await probe(hubFileUrl(at), baseName(path), options);
    } catch (probeError) {
      // The catalogue knows its files' sizes, and their download can wait for a busy hub.
      if (!entry || !hasReason(probeError, "rate-limited")) throw listingError;
    }
    const bytes = entry?.bytes ?? status?.bytes;
    return { revision, files: [{ path, bytes, sha256: entry?.sha256 }] };
  }
}

/** The weights at `path` with their other shards and, in Hugging Face's layout, its companions. */
function specOf({ hub, repo, path }: HubLocation, { revision, files }: Listing): ItemSpec {
  const hasCompanions = HUGGING_FACE_NAME.test(baseName(path));
  const weights = [...shardPaths(path), `${path}.extra`];
  const isCompanion = (other: string) =>
    hasCompanions && folderName(other) === folderName(path) && COMPANION_NAME.test(baseName(other));
  const urlOf = (other: string) => hubFileUrl({ hub, repo, revision, path: other });
  return {
    id: hubItemId({ repo, path }),
    kind: "model",
    name: hasCompanions ? `${baseName(repo)}/${path}` : baseName(path),
    repo,
    link: isModelScope(hub) ? urlOf(path) : `${repo}/${path}`,
    files: files
      .filter((file) => weights.includes(file.path) || isCompanion(file.path))
      .map(({ path: other, ...facts }) => ({ name: baseName(other), url: urlOf(other), ...facts })),
  };
}
