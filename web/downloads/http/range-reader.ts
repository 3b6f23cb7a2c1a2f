// A file on a server, read a byte range at a time. Nothing is stored.
import { DownloadError, networkError, storageError } from "../errors.js";
import {
  checkResponse,
  contentLength,
  contentRange,
  isCompressed,
  request,
  validatorOf,
} from "./request.js";
import { REQUEST_PAUSES, withRetries } from "./retry.js";

/** The first request fetches this much, which holds the header of most files. */
const HEAD_BYTES = 64 << 10;
const TIMEOUT_MILLISECONDS = 45_000;

/** Reads byte ranges of one URL. Make one with `RangeReader.open`. */
export class RangeReader {
  size = 0;
  /** The file's ETag or date when it was opened. */
  validator: string | undefined;
  /** The whole file, once that has arrived: it is small, or its server ignores `Range`. */
  whole: Blob | undefined;
  #head = new ArrayBuffer(0);

  private constructor(
    readonly url: string,
    readonly name: string,
  ) {}

  /** One request learns the size, whether ranges work, and the start of the file. */
  static async open(url: string, name: string, signal: AbortSignal): Promise<RangeReader> {
    const reader = new RangeReader(url, name);
    await withRetries(() => reader.#open(signal), { pauses: REQUEST_PAUSES, signal });
    return reader;
  }

  /** The bytes from `start` up to `stop`, of the version of the file that was opened. */
  async read(start: number, stop: number, signal: AbortSignal): Promise<ArrayBuffer> {
    if (stop <= this.#head.byteLength) return this.#head.slice(start, stop);
    if (this.whole) return this.whole.slice(start, stop).arrayBuffer();
    const attempt = () => this.#fetchRange(start, stop, signal);
    const bytes = await withRetries(attempt, { pauses: REQUEST_PAUSES, signal });
    if (bytes.byteLength === this.size) this.whole ??= new Blob([bytes]);
    return bytes;
  }

  async #open(signal: AbortSignal): Promise<void> {
    const response = await this.#get(`bytes=0-${HEAD_BYTES - 1}`, signal);
    // Only an empty file has no first byte.
    if (response.status === 416) return this.#takeWhole(new Blob());
    this.validator = validatorOf(response);
    if (!isPartial(response, HEAD_BYTES)) {
      return this.#takeWhole(await this.#body(response.blob(), signal));
    }
    // Ranges of a compressed form are of no use, and neither are those of an unknown size.
    const size = isCompressed(response.headers) ? undefined : await this.#sizeOf(response, signal);
    if (size === undefined) {
      const whole = await this.#get(undefined, signal);
      return this.#takeWhole(await this.#body(whole.blob(), signal));
    }
    this.size = size;
    this.#head = await this.#rangeBody(response, 0, Math.min(size, HEAD_BYTES), signal);
    if (this.#head.byteLength === size) this.whole = new Blob([this.#head]);
  }

  #takeWhole(blob: Blob): void {
    this.whole = blob;
    this.size = blob.size;
  }

  /** Another origin may hide `Content-Range`, but not the `Content-Length` of a HEAD. */
  async #sizeOf(response: Response, signal: AbortSignal): Promise<number | undefined> {
    const range = contentRange(response);
    if (range) return range.size;
    const options = { method: "HEAD", signal, timeout: TIMEOUT_MILLISECONDS } as const;
    const head = await request(this.url, options).catch(() => undefined);
    return head?.status === 200 ? contentLength(head) : undefined;
  }

  async #fetchRange(start: number, stop: number, signal: AbortSignal): Promise<ArrayBuffer> {
    const response = await this.#get(`bytes=${start}-${stop - 1}`, signal);
    const changed = new DownloadError("changed", { file: this.name });
    const size = contentRange(response)?.size ?? this.size;
    const validator = validatorOf(response) ?? this.validator;
    if (response.status === 416 || size !== this.size) throw changed;
    if (this.validator && validator !== this.validator) throw changed;
    if (isPartial(response, stop - start)) return this.#rangeBody(response, start, stop, signal);

    // The server has stopped honouring ranges.
    const whole = await this.#body(response.blob(), signal);
    if (whole.size !== this.size) throw changed;
    this.whole = whole;
    return whole.slice(start, stop).arrayBuffer();
  }

  async #rangeBody(response: Response, start: number, stop: number, signal: AbortSignal) {
    const bytes = await this.#body(response.arrayBuffer(), signal);
    const sentStart = contentRange(response)?.start ?? start;
    if (sentStart !== start || bytes.byteLength !== stop - start) {
      throw new DownloadError("wrong-range", { file: this.name });
    }
    return bytes;
  }

  /** Always from the first address: the one that a hub redirects to is signed for one range. */
  async #get(range: string | undefined, signal: AbortSignal): Promise<Response> {
    const response = await request(this.url, { range, signal, timeout: TIMEOUT_MILLISECONDS });
    if (response.status !== 416) checkResponse(response, this.name);
    return response;
  }

  async #body<Body>(arriving: Promise<Body>, signal: AbortSignal): Promise<Body> {
    try {
      return await arriving;
    } catch (error) {
      signal.throwIfAborted();
      const asStorage = storageError(error); // A large Blob needs room on the disk.
      throw asStorage.reason === "storage-full" ? asStorage : networkError(this.url);
    }
  }
}

/** Whether the body is the range that was asked for. ModelScope sends one with status 200. */
function isPartial(response: Response, askedBytes: number): boolean {
  if (response.status === 206) return true;
  const length = contentLength(response);
  const range = contentRange(response);
  return range ? length !== range.size : length === askedBytes;
}
