// Reads what people type or paste to name a model. Nothing here makes a request.
import { CATALOGUE, type CatalogueEntry } from "./catalogue.js";
import { hub, isModelScope, modelScope } from "./hub.js";
import { Problem } from "./problem.js";

export interface HubPlace {
  hub: string;
  repo: string;
  revision: string;
  /** A file, a folder, or "" for the whole repository. */
  path: string;
  entry?: CatalogueEntry;
}

export type Place = HubPlace | { url: string };

const MAX_LENGTH = 4096;
const REPOSITORY = /^\w[\w.-]*\/\w[\w.-]*$/;
const HUGGING_FACE = /^(www\.)?(huggingface\.co|hf\.co|hf-mirror\.com)$/;
/** After the repository in a link: `/blob/main/PATH`, or ModelScope's `/file/view/master/PATH`. */
const INSIDE = /^(?:blob|resolve|raw|tree|file\/view)\/([^/]+)\/?(.*)$/;

export function entryPlace(entry: CatalogueEntry, base = hub.value): HubPlace {
  return { hub: base, repo: entry.repo, revision: entry.revision, path: entry.path, entry };
}

/** A catalogue name, `owner/repo`, `owner/repo/path`, a link to a hub's page, or a file's URL. */
export function parsePlace(typed: string): Place {
  const text = typed.trim();
  const [, onModelScope, name] = /^(modelscope:)?(.*)$/s.exec(text.toLowerCase())!;
  const entry = CATALOGUE.find((other) => other.name === name);
  if (entry) return entryPlace(entry, onModelScope ? modelScope.value : hub.value);
  const place = text.length <= MAX_LENGTH && parseAddress(text);
  if (!place) throw new Problem("address", text.slice(0, 80));
  return place;
}

function parseAddress(text: string): Place | undefined {
  // No owner has a dot in its name, so one before the first slash marks a host.
  const address = /^[\w-]+(\.[\w-]+)+\//.test(text) ? `https://${text}` : text;
  if (!/^https?:\/\//i.test(address)) return inRepository(hub.value, text);
  if (!URL.canParse(address)) return undefined;
  const url = new URL(address);
  url.hash = "";
  const page = url.origin + url.pathname;
  let place: HubPlace | undefined;
  if (isModelScope(page)) {
    place = inRepository(url.origin, url.pathname.replace(/^\/models\//, ""));
  } else if (page.startsWith(`${hub.value}/`)) {
    place = inRepository(hub.value, page.slice(hub.value.length + 1));
  } else if (HUGGING_FACE.test(url.hostname)) {
    place = inRepository(hub.value, url.pathname.slice(1));
  }
  return place ?? { url: url.href };
}

function inRepository(base: string, text: string): HubPlace | undefined {
  const [owner, name, ...parts] = text.replace(/\/+$/, "").split("/");
  const repo = `${owner}/${name}`;
  if (!name || !REPOSITORY.test(repo) || owner === "datasets" || owner === "spaces") return;
  const rest = parts.join("/").replace(/^(files|summary)$/, "");
  const [, revision = "main", path = rest] = INSIDE.exec(rest) ?? [];
  return { hub: base, repo, revision: decode(revision), path: decode(path) };
}

/** A percent sign that starts no escape stands for itself. */
export function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function hostOf(place: Place): string {
  return new URL("url" in place ? place.url : place.hub).host;
}
