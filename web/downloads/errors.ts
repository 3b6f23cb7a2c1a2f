// Why a file could not be found, fetched or stored. The page and Python have the words.

/**
 * Each reason with its details. Those down to `storage-refused` are the engine's own, from
 * `py/rwkv_web/errors.py`.
 */
interface DetailsByReason {
  network: { host: string };
  "not-found": { file: string };
  gated: { file: string };
  "rate-limited": { seconds: number };
  server: { status: number };
  "web-page": { file: string };
  "wrong-size": { file: string };
  "wrong-hash": { file: string };
  /** A picked file has moved or changed. */
  unreadable: { file: string };
  "storage-full": Record<string, never>;
  "storage-refused": Record<string, never>;
  /** The server replaced the file between two requests for parts of it. */
  changed: { file: string };
  /** The server sent another part of the file than the one asked for. */
  "wrong-range": { file: string };
  /** What was typed is no URL, link or repository. */
  "bad-address": { text: string };
  "no-repository": { repository: string };
  /** The browser no longer has a file that was stored. */
  evicted: { file: string };
  /** Another tab is writing the file. */
  busy: Record<string, never>;
}

export type DownloadReason = keyof DetailsByReason;

/** The library's only error. Its `message` is for the console, and not for users. */
export class DownloadError<Reason extends DownloadReason = DownloadReason> extends Error {
  override readonly name = "DownloadError";

  constructor(
    readonly reason: Reason,
    readonly details: DetailsByReason[Reason],
  ) {
    super(`${reason} ${JSON.stringify(details)}`);
  }
}

export function hasReason<Reason extends DownloadReason>(
  error: unknown,
  ...reasons: Reason[]
): error is DownloadError<Reason> {
  return error instanceof DownloadError && reasons.includes(error.reason);
}

/** What an exception from IndexedDB or the origin private file system means. */
export function storageError(error: unknown): DownloadError {
  if (error instanceof DownloadError) return error;
  const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
  return new DownloadError(isFull ? "storage-full" : "storage-refused", {});
}

export function networkError(url: string): DownloadError {
  return new DownloadError("network", { host: new URL(url).host });
}
