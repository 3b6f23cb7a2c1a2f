// The files of a repository on Hugging Face, a mirror of it or ModelScope, with sizes and hashes.
import { DownloadError, hasReason } from "../errors.js";
import { checkResponse, request } from "../http/request.js";
import { type HubLocation, isModelScope, repoOn, revisionOn } from "./addresses.js";

const MAX_PAGES = 20;
/** A hub that is blocked may never answer. */
export const HUB_TIMEOUT_MILLISECONDS = 10_000;

export interface HubFile {
  path: string;
  bytes?: number;
  sha256?: string;
  gitOid?: string;
}

export interface Listing {
  /** A commit where the hub names one, so that a resumed download cannot splice two versions. */
  revision: string;
  files: HubFile[];
}

export async function listRepository(at: HubLocation, signal?: AbortSignal): Promise<Listing> {
  try {
    return await (isModelScope(at.hub) ? listModelScope(at, signal) : listHuggingFace(at, signal));
  } catch (error) {
    signal?.throwIfAborted();
    if (hasReason(error, "not-found")) {
      throw new DownloadError("no-repository", { repository: at.repo });
    }
    if (error instanceof DownloadError) throw error;
    throw new DownloadError("web-page", { file: at.repo }); // The answer was not the hub's JSON.
  }
}

async function listModelScope(at: HubLocation, signal?: AbortSignal): Promise<Listing> {
  type Entry = { Type: string; Path: string; Size: number; Sha256?: string };
  const { hub, repo, revision } = at;
  const query = `Revision=${revisionOn(hub, revision)}&Recursive=true`;
  const url = `${hub}/api/v1/models/${repoOn(hub, repo)}/repo/files?${query}`;
  const body: { Data: { Files: Entry[] } } = await (await get(url, repo, signal)).json();
  const files = body.Data.Files.filter((entry) => entry.Type === "blob").map((entry) => ({
    path: entry.Path,
    bytes: entry.Size,
    sha256: entry.Sha256 || undefined,
  }));
  return { revision, files };
}

/** A page finds the SHA-256 only here: the header with it is on a redirect, which it cannot read. */
async function listHuggingFace(at: HubLocation, signal?: AbortSignal): Promise<Listing> {
  type Entry = { type: string; path: string; size: number; oid?: string; lfs?: { oid: string } };
  const { hub, repo, revision } = at;
  const api = `${hub}/api/models/${repo}`;
  const about = await get(`${api}/revision/${revisionOn(hub, revision)}`, repo, signal);
  const commit: string = (await about.json()).sha ?? revision;

  const files: HubFile[] = [];
  let query: string | undefined = "?recursive=true";
  for (let pages = 0; query && pages < MAX_PAGES; pages++) {
    const response = await get(`${api}/tree/${revisionOn(hub, commit)}${query}`, repo, signal);
    const entries: Entry[] = await response.json();
    for (const { type, path, size, oid, lfs } of entries) {
      if (type !== "file") continue;
      files.push({ path, bytes: size, ...(lfs ? { sha256: lfs.oid } : { gitOid: oid }) });
    }
    query = nextPageQuery(response, api);
  }
  return { revision: commit, files };
}

/** A mirror passes on links to Hugging Face itself, so only their query is of use. */
function nextPageQuery({ headers }: Response, base: string): string | undefined {
  const next = /<([^>]+)>;\s*rel="next"/.exec(headers.get("Link") ?? "")?.[1];
  return next && new URL(next, base).search;
}

async function get(url: string, repo: string, signal?: AbortSignal): Promise<Response> {
  const response = await request(url, { signal, timeout: HUB_TIMEOUT_MILLISECONDS });
  checkResponse(response, repo);
  return response;
}
