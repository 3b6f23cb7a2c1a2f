// The download of `createEngine`'s model while Python starts. See `downloads/engine/prefetch.ts`.
import type { Prefetch } from "../downloads/engine/prefetch.js";
import { libraryAt } from "./downloads.js";
import { RwkvError } from "./errors.js";
import type { LoadOptions, Progress } from "./rwkv-web.js";

/** The failures after which the next load should go on with the download. */
const PASSING_FAILURES: unknown[] = ["network", "server", "rate-limited"];

export class EarlyDownload {
  readonly #options: LoadOptions;
  readonly #aborter = new AbortController();
  readonly #prefetch: Promise<Prefetch | undefined>;
  #progress?: Progress;
  /** While Python starts, the caller is told of that alone. */
  #isReported = false;
  /** Whether Python has accepted the file's header, and reports on the load itself. */
  #isAccepted = false;

  constructor(options: LoadOptions, baseUrl: string | URL | undefined) {
    this.#options = options;
    this.#prefetch = this.#start(baseUrl).catch(() => undefined);
  }

  /** Call this once Python has started. Gives the options for the load that takes over. */
  async handOver(): Promise<LoadOptions> {
    this.#isReported = true;
    if (this.#progress) this.#options.onProgress?.(this.#progress);
    await this.#prefetch;
    const onProgress = (progress: Progress) => {
      this.#isAccepted = true;
      this.#options.onProgress?.(progress);
    };
    return { ...this.#options, onProgress };
  }

  /** Ends the download after a failed start or load, and deletes a file that Python refused. */
  async abandon(error: unknown): Promise<void> {
    this.#aborter.abort();
    const isRefusal =
      error instanceof RwkvError &&
      error.code === "file" &&
      !PASSING_FAILURES.includes(error.reason);
    const prefetch = await this.#prefetch;
    await prefetch?.stop({ discard: isRefusal && !this.#isAccepted });
  }

  async #start(baseUrl: string | URL | undefined): Promise<Prefetch | undefined> {
    const { model, cache = true, signal } = this.#options;
    if (typeof model !== "string" || cache !== true) return undefined;
    const signals = signal ? [signal, this.#aborter.signal] : [this.#aborter.signal];
    const library = await libraryAt(baseUrl);
    const report = (done: number, total: number) => {
      this.#progress = { stage: "download", done, total };
      if (this.#isReported && !this.#isAccepted) this.#options.onProgress?.(this.#progress);
    };
    return library.prefetch(model.trim(), report, AbortSignal.any(signals));
  }
}
