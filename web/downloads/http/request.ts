// Requests for files, and what their responses say. None sends a referrer or needs a preflight.
import { DownloadError, networkError } from "../errors.js";

/** How long to wait after a 429 that does not say, or whose headers the page may not read. */
const DEFAULT_WAIT_SECONDS = 60;

export interface RequestOptions {
  method?: "GET" | "HEAD";
  /** The value of a `Range` header. */
  range?: string;
  signal?: AbortSignal;
  /** A server that has not begun to answer after this many milliseconds has failed. */
  timeout?: number;
}

export async function request(url: string, options: RequestOptions): Promise<Response> {
  const { method, range, signal, timeout } = options;
  const silence = new AbortController();
  const timer = timeout === undefined ? undefined : setTimeout(() => silence.abort(), timeout);
  try {
    return await fetch(url, {
      method,
      headers: range ? { Range: range } : {},
      referrerPolicy: "no-referrer",
      cache: "no-store", // The HTTP cache would take ranges of one URL one at a time.
      signal: signal ? AbortSignal.any([signal, silence.signal]) : silence.signal,
    });
  } catch {
    signal?.throwIfAborted();
    throw networkError(url);
  } finally {
    clearTimeout(timer);
  }
}

/** Throws unless the response holds the file, or a part of it. */
export function checkResponse({ ok, status, headers }: Response, file: string): void {
  // Hugging Face answers 401 for a repository that does not exist, as for a private one.
  if (headers.get("X-Error-Code") === "RepoNotFound") {
    throw new DownloadError("no-repository", { repository: file });
  }
  if (status === 404 || status === 410) throw new DownloadError("not-found", { file });
  if (status === 401 || status === 403) throw new DownloadError("gated", { file });
  if (status === 429) throw new DownloadError("rate-limited", { seconds: secondsToWait(headers) });
  if (!ok) throw new DownloadError("server", { status });
  // Such as a network's sign-in page, or the page that a host gives for every unknown path.
  if (headers.get("Content-Type")?.startsWith("text/html")) {
    throw new DownloadError("web-page", { file });
  }
}

/** What a 429 asks for: in `Retry-After`, or as Hugging Face's `RateLimit: "api";r=0;t=55`. */
export function secondsToWait(headers: Headers): number {
  const untilReset = /;\s*t=(\d+)/.exec(headers.get("RateLimit") ?? "")?.[1];
  const asked = headers.get("Retry-After") ?? untilReset ?? "";
  const seconds = /^\d+$/.test(asked) ? Number(asked) : (Date.parse(asked) - Date.now()) / 1000;
  return Number.isNaN(seconds) ? DEFAULT_WAIT_SECONDS : Math.max(1, Math.ceil(seconds));
}

/** What changes when the file does: its ETag, or else its date. */
export function validatorOf({ headers }: Response): string | undefined {
  return headers.get("ETag") ?? headers.get("Last-Modified") ?? undefined;
}

/** Where the body starts in the file, and the file's size. Another origin may hide this header. */
export function contentRange({ headers }: Response): { start: number; size: number } | undefined {
  const match = /^bytes (\d+)-\d+\/(\d+)$/.exec(headers.get("Content-Range") ?? "");
  return match ? { start: Number(match[1]), size: Number(match[2]) } : undefined;
}

/** The length of the body, unless the header gives that of its compressed form. */
export function contentLength({ headers }: Response): number | undefined {
  const length = headers.get("Content-Length");
  return length === null || isCompressed(headers) ? undefined : Number(length);
}

export function isCompressed(headers: Headers): boolean {
  return (headers.get("Content-Encoding") ?? "identity") !== "identity";
}

export interface FileStatus {
  bytes?: number;
  validator?: string;
  /** Whether the server sends parts of the file. Only a GET tells. */
  hasRanges: boolean;
}

/** Asks about a file, and drops the response before its body. */
export async function probe(
  url: string,
  name: string,
  options: Omit<RequestOptions, "range">,
): Promise<FileStatus> {
  const response = await request(url, { ...options, range: "bytes=0-" });
  response.body?.cancel().catch(() => undefined);
  // Only an empty file has no first byte.
  if (response.status === 416) return { bytes: 0, hasRanges: true };
  checkResponse(response, name);
  const range = contentRange(response);
  return {
    bytes: range?.size ?? contentLength(response),
    validator: validatorOf(response),
    hasRanges: response.status === 206 || range !== undefined,
  };
}
