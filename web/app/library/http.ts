// Requests for files that lie elsewhere. They carry no referrer and need no preflight.
import { Problem } from "./problem.js";

/** A page may not be shown what a 429 asks for. */
const UNSTATED_WAIT_SECONDS = 60;

export interface Served {
  /** Where in the file the body starts. */
  start: number;
  bytes?: number;
  /** Changes when the file does. */
  mark?: string;
  ranges: boolean;
}

/** With `patience`, a server that is silent for that many milliseconds has failed. */
export async function request(
  url: string,
  init: RequestInit,
  patience?: number,
): Promise<Response> {
  const silence = new AbortController();
  const timer = patience && setTimeout(() => silence.abort(), patience);
  const signal = AbortSignal.any([silence.signal, ...(init.signal ? [init.signal] : [])]);
  try {
    return await fetch(url, { referrerPolicy: "no-referrer", cache: "no-store", ...init, signal });
  } catch {
    init.signal?.throwIfAborted();
    throw new Problem("network", new URL(url).host);
  } finally {
    clearTimeout(timer);
  }
}

/** What a 429 asks for. Hugging Face says it as `RateLimit: "resolvers";r=0;t=55`. */
function secondsToWait(headers: Headers): number {
  const asked =
    headers.get("Retry-After") ?? /;\s*t=(\d+)/.exec(headers.get("RateLimit") ?? "")?.[1] ?? "";
  const seconds = /^\d+$/.test(asked) ? Number(asked) : (Date.parse(asked) - Date.now()) / 1000;
  return Number.isNaN(seconds) ? UNSTATED_WAIT_SECONDS : Math.max(1, Math.ceil(seconds));
}

/** Fails unless the response holds what was asked for. */
export function check(response: Response, name: string): void {
  const { status, headers } = response;
  const code = headers.get("X-Error-Code");
  // The hub answers 401 for a repository that does not exist, as for a private one.
  if (code === "RepoNotFound") throw new Problem("no-repository", name);
  if (status === 404 || status === 410) throw new Problem("missing", name);
  if (status === 401 || status === 403) throw new Problem("gated", name);
  if (status === 429) throw new Problem("rate", String(secondsToWait(headers)));
  if (!response.ok) throw new Problem("server", String(status));
  if (headers.get("Content-Type")?.startsWith("text/html")) throw new Problem("html", name);
}

/** What a reply to `Range: bytes={asked}-` says of the file, which is `expected` bytes long. */
export function served({ status, headers }: Response, asked: number, expected?: number): Served {
  const mark = headers.get("ETag") ?? headers.get("Last-Modified") ?? undefined;
  // ModelScope sends a range with status 200.
  const range = /^bytes (\d+)-\d+\/(\d+)$/.exec(headers.get("Content-Range") ?? "");
  if (range) return { start: Number(range[1]), bytes: Number(range[2]), mark, ranges: true };
  // Another origin may hide Content-Range, but not Content-Length.
  const length = headers.has("Content-Encoding") ? null : headers.get("Content-Length");
  const ranges = status === 206 || (asked > 0 && asked + Number(length) === expected);
  const start = ranges ? asked : 0;
  return { start, bytes: length === null ? undefined : start + Number(length), mark, ranges };
}

/** Learns a file's size from the headers of a request that is then dropped. */
export async function probe(
  url: string,
  name: string,
  signal?: AbortSignal,
  patience?: number,
  method = "GET",
): Promise<Served> {
  const response = await request(url, { method, headers: { Range: "bytes=0-" }, signal }, patience);
  void response.body?.cancel();
  if (response.status === 416) return { start: 0, bytes: 0, ranges: true };
  check(response, name);
  return served(response, 0);
}
