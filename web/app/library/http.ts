// Requests for files that lie elsewhere. They carry no referrer and need no preflight.
import { Problem } from "./problem.js";

export interface Served {
  /** Where in the file the body starts. */
  start: number;
  bytes?: number;
  /** Changes when the file does. */
  mark?: string;
  ranges: boolean;
}

export async function request(url: string, init: RequestInit = {}): Promise<Response> {
  try {
    return await fetch(url, { referrerPolicy: "no-referrer", cache: "no-store", ...init });
  } catch {
    init.signal?.throwIfAborted();
    throw new Problem("network", new URL(url).host);
  }
}

/** Fails unless the response holds what was asked for. */
export function check(response: Response, name: string): void {
  const { status, headers } = response;
  const code = headers.get("X-Error-Code");
  // The hub answers 401 for a repository that does not exist, as for a private one.
  if (code === "RepoNotFound") throw new Problem("no-repository", name);
  if (status === 404 || status === 410) throw new Problem("missing", name);
  if (status === 401 || status === 403) throw new Problem("gated", name);
  if (status === 429) throw new Problem("rate", name);
  if (!response.ok) throw new Problem("server", String(status));
  if (headers.get("Content-Type")?.startsWith("text/html")) throw new Problem("html", name);
}

/** What a reply to `Range: bytes={asked}-` says of the file. */
export function served({ status, headers }: Response, asked: number): Served {
  const mark = headers.get("ETag") ?? headers.get("Last-Modified") ?? undefined;
  const ranges = status === 206;
  const range = /^bytes (\d+)-\d+\/(\d+)$/.exec(headers.get("Content-Range") ?? "");
  if (ranges && range) return { start: Number(range[1]), bytes: Number(range[2]), mark, ranges };
  // Another origin may hide Content-Range, but not Content-Length.
  const start = ranges ? asked : 0;
  const length = headers.has("Content-Encoding") ? null : headers.get("Content-Length");
  return { start, bytes: length === null ? undefined : start + Number(length), mark, ranges };
}

/** Learns a file's size from the headers of a request that is then dropped. */
export async function probe(url: string, name: string, signal?: AbortSignal): Promise<Served> {
  const response = await request(url, { headers: { Range: "bytes=0-" }, signal });
  void response.body?.cancel();
  if (response.status === 416) return { start: 0, bytes: 0, ranges: true };
  check(response, name);
  return served(response, 0);
}
