// Hugging Face, a mirror of it, or ModelScope: what a repository holds, and where.
import { preference } from "../storage/preference.js";
import { CATALOGUE, DEFAULT_HUB, MODELSCOPE } from "./catalogue.js";
import { check, request } from "./http.js";
import { isProblem, Problem } from "./problem.js";

const MAX_PAGES = 20;
/** A hub that is blocked may never answer. */
export const HUB_PATIENCE_MILLISECONDS = 10_000;

export interface HubFile {
  path: string;
  bytes?: number;
  sha256?: string;
}

export interface Listing {
  repo: string;
  /** A commit where the hub names one, so that a resumed download cannot splice two versions. */
  revision: string;
  files: HubFile[];
}

/** The tidy form of a hub's address, if it is one. */
export function hubAddress(typed: unknown): string | undefined {
  const text = String(typed).trim();
  const address = text.includes("://") ? text : `https://${text}`;
  if (!/^https?:\/\/\S+$/i.test(address) || !URL.canParse(address)) return undefined;
  const { origin, pathname } = new URL(address);
  return isModelScope(origin) ? origin : origin + pathname.replace(/\/+$/, "");
}

export const hub = preference("hub", DEFAULT_HUB, hubAddress);
/** ModelScope has more than one address. The one that was last set as the hub is offered. */
export const modelScope = preference("modelscope", MODELSCOPE, hubAddress);

/** The name that a repository of the catalogue has on ModelScope. */
export function modelScopeRepo(repo: string): string | undefined {
  return CATALOGUE.find((entry) => entry.repo === repo)?.modelscope_repo;
}

/** It lets no page but its own read its files. */
export function isClosedMirror(address: string): boolean {
  return /(^|\.)hf-mirror\.com$/.test(new URL(address).hostname);
}

export function isModelScope(address: string): boolean {
  return /(^|\.)modelscope\./.test(new URL(address).hostname);
}

export function fileUrl(base: string, repo: string, revision: string, path: string): string {
  const root = isModelScope(base)
    ? `${base}/models/${modelScopeRepo(repo) ?? repo}`
    : `${base}/${repo}`;
  const file = path.split("/").map(encodeURIComponent).join("/");
  return `${root}/resolve/${branch(base, revision)}/${file}`;
}

/** ModelScope's copies have their own history, on a branch of another name. */
function branch(base: string, revision: string): string {
  const foreign = isModelScope(base) && /^(main|[0-9a-f]{40})$/.test(revision);
  return foreign ? "master" : encodeURIComponent(revision);
}

export async function listRepository(
  base: string,
  repo: string,
  revision: string,
  signal?: AbortSignal,
): Promise<Listing> {
  async function get<Body>(url: string): Promise<{ body: Body; next?: string }> {
    const response = await request(url, { signal }, HUB_PATIENCE_MILLISECONDS);
    check(response, repo);
    const next = /<([^>]+)>;\s*rel="next"/.exec(response.headers.get("Link") ?? "")?.[1];
    // A mirror passes on links to the hub itself, so only their query is taken.
    return { body: await response.json(), next: next && new URL(next, url).search };
  }

  try {
    if (isModelScope(base)) {
      type Entry = { Type: string; Path: string; Size: number; Sha256?: string };
      const query = `Revision=${branch(base, revision)}&Recursive=true`;
      const { body } = await get<{ Data: { Files: Entry[] } }>(
        `${base}/api/v1/models/${modelScopeRepo(repo) ?? repo}/repo/files?${query}`,
      );
      const files = body.Data.Files.filter((entry) => entry.Type === "blob").map((entry) => ({
        path: entry.Path,
        bytes: entry.Size,
        sha256: entry.Sha256 || undefined,
      }));
      return { repo, revision, files };
    }

    // The hash is only here: the header that holds it is on a redirect, which a page cannot read.
    type Entry = { type: string; path: string; size: number; lfs?: { oid: string } };
    const api = `${base}/api/models/${repo}`;
    const { body } = await get<{ sha?: string }>(`${api}/revision/${branch(base, revision)}`);
    const commit = body.sha ?? revision;
    const files: HubFile[] = [];
    let query: string | undefined = "?recursive=true";
    for (let count = 0; query && count < MAX_PAGES; count++) {
      const page: { body: Entry[]; next?: string } = await get(
        `${api}/tree/${branch(base, commit)}${query}`,
      );
      for (const { type, path, size, lfs } of page.body) {
        if (type === "file") files.push({ path, bytes: size, sha256: lfs?.oid });
      }
      query = page.next;
    }
    return { repo, revision: commit, files };
  } catch (error) {
    signal?.throwIfAborted();
    if (isProblem(error, "missing")) throw new Problem("no-repository", repo);
    throw error instanceof Problem ? error : new Problem("html", repo);
  }
}
