// Fills a sink from a URL, going on from where the sink ends. For the worker only.
import { DownloadError, networkError } from "../errors.js";
import {
  checkResponse,
  contentLength,
  contentRange,
  request,
  validatorOf,
} from "../http/request.js";
import { DOWNLOAD_PAUSES, withRetries } from "../http/retry.js";
import type { ItemFile } from "../item.js";
import type { Sink } from "./sinks.js";

/** A connection that is silent for this long has failed. */
const STALL_MILLISECONDS = 45_000;

export type RemoteFile = ItemFile & { url: string };

export interface FetchOptions {
  /** Whether a hub or a site has stated the size. A plain server may change it. */
  hasFixedSize: boolean;
  signal: AbortSignal;
  onProgress(): void;
  /** The server is busy, and has asked for this wait. */
  onWait(seconds: number): void;
  /** The server has another size or ETag than was known, which a later resume must know too. */
  onChange(file: RemoteFile): void;
}

/** Gives the file as it arrived, whole by its size. Checking its hash is left to the caller. */
export async function fetchFile(file: RemoteFile, sink: Sink, options: FetchOptions) {
  const transfer = new Transfer(file, sink, options);
  if (sink.size > (file.bytes ?? Infinity)) sink.clear();
  if (sink.size !== file.bytes) {
    const { signal, onWait } = options;
    const position = () => sink.size;
    await withRetries(() => transfer.run(), { pauses: DOWNLOAD_PAUSES, signal, position, onWait });
  }
  return { ...transfer.file, bytes: sink.size };
}

/** One file's download, over as many connections as it takes. */
class Transfer {
  constructor(
    public file: RemoteFile,
    private readonly sink: Sink,
    private readonly options: FetchOptions,
  ) {}

  /** Opens one connection, and returns if the file is whole at its end. */
  async run(): Promise<void> {
    const { url } = this.file;
    const connection = new AbortController();
    const signal = AbortSignal.any([this.options.signal, connection.signal]);
    try {
      // Always from the first address: the one that it redirects to is signed, and expires.
      const range = `bytes=${this.sink.size}-`;
      const response = await request(url, { range, signal, timeout: STALL_MILLISECONDS });
      this.alignSinkWith(response);
      const reader = response.body!.getReader();
      for (;;) {
        const watchdog = setTimeout(() => connection.abort(), STALL_MILLISECONDS);
        const { value: chunk } = await reader
          .read()
          .catch(() => Promise.reject(networkError(url)))
          .finally(() => clearTimeout(watchdog));
        if (!chunk) break;
        this.append(chunk);
      }
    } finally {
      connection.abort();
    }
    if (this.sink.size < (this.file.bytes ?? 0)) throw networkError(url);
  }

  private append(chunk: Uint8Array): void {
    if (this.sink.size + chunk.length > (this.file.bytes ?? Infinity)) {
      this.sink.clear();
      throw this.wrongSize();
    }
    this.sink.append(chunk);
    this.options.onProgress();
  }

  /** Throws unless the body belongs at the sink's end. Empties the sink if the file starts again. */
  private alignSinkWith(response: Response): void {
    const { file, sink, options } = this;
    if (response.status === 416) {
      sink.clear();
      throw this.wrongSize();
    }
    checkResponse(response, file.name);

    const fixedSize = options.hasFixedSize ? file.bytes : undefined;
    const { start, size } = placeOfBody(response, sink.size, fixedSize);
    const isResized = size !== undefined && size !== file.bytes;
    if (isResized && fixedSize !== undefined) throw this.wrongSize();
    if (start !== 0 && start !== sink.size) throw this.wrongSize();

    // A file with a hash is judged by that, so its download may go on from another server.
    const mark = validatorOf(response);
    const isReplaced = !file.sha256 && (isResized || mark !== file.mark);
    if (start === 0 || isReplaced) sink.clear();
    if (isResized || mark !== file.mark) {
      this.file = { ...file, bytes: size ?? fixedSize, mark };
      options.onChange(this.file);
    }
    // This is the rest of a file that has been replaced. The next try asks for all of it.
    if (start !== sink.size) throw this.wrongSize();
  }

  private wrongSize(): DownloadError {
    return new DownloadError("wrong-size", { file: this.file.name });
  }
}

/** Where the answer to `Range: bytes={asked}-` starts in the file, and the size of that file. */
function placeOfBody(response: Response, asked: number, knownSize?: number) {
  const range = contentRange(response);
  if (range) return range;
  // Another origin may hide Content-Range, and ModelScope sends a range with status 200.
  const length = contentLength(response);
  const isRange = response.status === 206 || (length !== undefined && asked + length === knownSize);
  const start = isRange ? asked : 0;
  return { start, size: length === undefined ? undefined : start + length };
}
