// The addresses of hubs and of their files, and what people type or paste to name a model.
// Nothing here makes a request.
import { DownloadError } from "../errors.js";
import { percentDecode } from "../file-names.js";
import { CATALOGUE, type CatalogueEntry, type Hubs, modelScopeRepo } from "./catalogue.js";

export interface HubLocation {
  hub: string;
  repo: string;
  revision: string;
  /** A file, a folder, or "" for the whole repository. */
  path: string;
  entry?: CatalogueEntry;
}

/** Where a model lies: in a hub's repository, or at a plain URL. */
export type ModelLocation = HubLocation | { url: string };

const MAX_TYPED_LENGTH = 4096;
const MODELSCOPE_PREFIX = "modelscope:";
const REPOSITORY = /^\w[\w.-]*\/\w[\w.-]*$/;
const HUGGING_FACE_HOST = /^(www\.)?(huggingface\.co|hf\.co|hf-mirror\.com)$/;
/** What follows the repository: `blob/main/PATH`, or ModelScope's `file/view/master/PATH`. */
const REVISION_AND_PATH = /^(?:blob|resolve|raw|tree|file\/view)\/([^/]+)\/?(.*)$/;
/** No owner has a dot in its name, so a dot before the first slash marks a host. */
const STARTS_WITH_HOST = /^[\w-]+(\.[\w-]+)+\//;

/** The tidy form of a hub's address, if it is one. */
export function hubAddress(typed: unknown): string | undefined {
  const text = String(typed).trim();
  const address = text.includes("://") ? text : `https://${text}`;
  if (!/^https?:\/\/\S+$/i.test(address) || !URL.canParse(address)) return undefined;
  const { origin, pathname } = new URL(address);
  return isModelScope(origin) ? origin : origin + pathname.replace(/\/+$/, "");
}

/** Whether this is hf-mirror.com, which lets no page but its own read its files. */
export function isClosedMirror(address: string): boolean {
  return /(^|\.)hf-mirror\.com$/.test(new URL(address).hostname);
}

export function isModelScope(address: string): boolean {
  return /(^|\.)modelscope\./.test(new URL(address).hostname);
}

export function hubFileUrl({ hub, repo, revision, path }: HubLocation): string {
  const root = isModelScope(hub) ? `${hub}/models/${repoOn(hub, repo)}` : `${hub}/${repo}`;
  const file = path.split("/").map(encodeURIComponent).join("/");
  return `${root}/resolve/${revisionOn(hub, revision)}/${file}`;
}

/** A repository's name on this hub. The catalogue's have other owners on ModelScope. */
export function repoOn(hub: string, repo: string): string {
  return isModelScope(hub) ? (modelScopeRepo(repo) ?? repo) : repo;
}

/** A revision as this hub's URLs have it. ModelScope's copies have their own history and branch. */
export function revisionOn(hub: string, revision: string): string {
  const isHuggingFaces = /^(main|[0-9a-f]{40})$/.test(revision);
  return isModelScope(hub) && isHuggingFaces ? "master" : encodeURIComponent(revision);
}

/** The id of the item that holds a hub's file, whichever hub it came from. */
export function hubItemId({ repo, path }: Pick<HubLocation, "repo" | "path">): string {
  return `hub:${repo}/${path}`;
}

export function entryLocation(entry: CatalogueEntry, hub: string): HubLocation {
  return { hub, repo: entry.repo, revision: entry.revision, path: entry.path, entry };
}

export function hostOf(location: ModelLocation): string {
  return new URL("url" in location ? location.url : location.hub).host;
}

/** Reads a catalogue name, `owner/repo`, `owner/repo/path`, a hub's link, or a file's URL. */
export function parseLocation(typed: string, hubs: Hubs): ModelLocation {
  const text = typed.trim();
  if (text.length <= MAX_TYPED_LENGTH) {
    const location = parseCatalogueName(text, hubs) ?? parseAddress(text, hubs.hub);
    if (location) return location;
  }
  throw new DownloadError("bad-address", { text: text.slice(0, 80) });
}

export function parseCatalogueName(text: string, hubs: Hubs): HubLocation | undefined {
  const lowerCase = text.toLowerCase();
  const onModelScope = lowerCase.startsWith(MODELSCOPE_PREFIX);
  const name = onModelScope ? lowerCase.slice(MODELSCOPE_PREFIX.length) : lowerCase;
  const entry = CATALOGUE.find((other) => other.name === name);
  return entry && entryLocation(entry, onModelScope ? hubs.modelScope : hubs.hub);
}

function parseAddress(text: string, hub: string): ModelLocation | undefined {
  const address = STARTS_WITH_HOST.test(text) ? `https://${text}` : text;
  if (!/^https?:\/\//i.test(address)) return parseRepositoryPath(hub, text);
  if (!URL.canParse(address)) return undefined;
  const url = new URL(address);
  url.hash = "";
  return parseHubLink(url, hub) ?? { url: url.href };
}

function parseHubLink({ origin, hostname, pathname }: URL, hub: string): HubLocation | undefined {
  if (isModelScope(origin)) return parseRepositoryPath(origin, pathname.replace(/^\/models\//, ""));
  const page = origin + pathname;
  if (page.startsWith(`${hub}/`)) return parseRepositoryPath(hub, page.slice(hub.length + 1));
  if (HUGGING_FACE_HOST.test(hostname)) return parseRepositoryPath(hub, pathname.slice(1));
  return undefined;
}

function parseRepositoryPath(hub: string, text: string): HubLocation | undefined {
  const [owner, name, ...parts] = text.replace(/\/+$/, "").split("/");
  const repo = `${owner}/${name}`;
  const holdsModels = owner !== "datasets" && owner !== "spaces";
  if (!name || !REPOSITORY.test(repo) || !holdsModels) return undefined;
  const rest = parts.join("/").replace(/^(files|summary)$/, ""); // ModelScope's tabs
  const [, revision = "main", path = rest] = REVISION_AND_PATH.exec(rest) ?? [];
  return { hub, repo, revision: percentDecode(revision), path: percentDecode(path) };
}
