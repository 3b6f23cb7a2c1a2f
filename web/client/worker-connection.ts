// A worker that this page has started, from its start to its end.
import { Calls, type Connection, disposedError, type Handlers } from "./connection.js";
import { EarlyDownload } from "./early-download.js";
import { RwkvError } from "./errors.js";
import { splitHandlers } from "./options.js";
import { type Crash, decode, type LeaderRequest, type Reply } from "./protocol.js";
import type { EngineInfo, LoadOptions, ProgressOptions } from "./rwkv-web.js";
import { unlessAborted } from "./signals.js";

/** How long Python may take to free the GPU before its worker is ended regardless. */
const DISPOSE_MILLISECONDS = 1000;

export class WorkerConnection implements Connection {
  readonly #url: URL;
  readonly #worker: Worker;
  /** Replaced at disposal, for the one call that follows it. */
  #receiver: Calls;
  readonly #calls: Calls;
  readonly #start: Promise<unknown>;
  readonly #crash = new AbortController();
  #hasStarted = false;
  #onStartProgress: ProgressOptions["onProgress"];
  #disposal?: Promise<void>;

  constructor(url: URL) {
    this.#url = url;
    this.#worker = new Worker(url, { type: "module", name: "rwkv-web" });
    this.#calls = new Calls((request) => this.#worker.postMessage(request));
    this.#receiver = this.#calls;
    this.#start = this.#calls.started({ onProgress: (each) => this.#onStartProgress?.(each) });
    this.#start.then(
      () => (this.#hasStarted = true),
      () => undefined, // Whoever waits for the start is told.
    );
    this.#worker.onmessage = ({ data }: MessageEvent<Reply | Crash | string>) => {
      if (typeof data !== "string" && data.type === "crash") this.#crashWith(data.message);
      else this.#receiver.receive(decode(data));
    };
    this.#worker.onerror = (event) => {
      // A worker that has started reports its own crashes. A script that cannot be fetched raises
      // a plain Event.
      if (this.#hasStarted && event instanceof ErrorEvent) return;
      this.#crashWith(
        `The worker ${url.href} could not start. Check the connection, and that baseUrl ` +
          "names the folder that `rwkv-web build` wrote. With Vite, add the rwkv-web/vite plug-in.",
      );
    };
  }

  get info(): EngineInfo | null {
    return this.#calls.info;
  }

  /** Aborts, with the error as its reason, if Python crashes or cannot start. */
  get crashed(): AbortSignal {
    return this.#crash.signal;
  }

  /** Resolves once Python has started. An abort ends the wait, and not the start. */
  started({ signal, onProgress }: ProgressOptions): Promise<void> {
    if (onProgress) this.#onStartProgress = onProgress;
    return unlessAborted(this.#start, signal);
  }

  /** Loads a model. If Python is still starting, the download begins meanwhile. */
  async load(options: LoadOptions): Promise<void> {
    if (this.#hasStarted) return this.call("load", ...splitHandlers(options));
    const download = new EarlyDownload(options, new URL(".", this.#url));
    try {
      await this.started(options);
      await this.call("load", ...splitHandlers(await download.handOver()));
    } catch (error) {
      await download.abandon(error);
      throw error;
    }
  }

  call<Result>(method: string, options: object, handlers?: Handlers): Promise<Result> {
    return this.#calls.call(method, options, handlers);
  }

  interrupt(): void {
    this.#calls.interrupt();
  }

  post(request: LeaderRequest, transfer: Transferable[] = []): void {
    this.#worker.postMessage(request, transfer);
  }

  dispose(): Promise<void> {
    this.#disposal ??= this.#dispose();
    return this.#disposal;
  }

  /** Ends the worker at once, as a page must that is about to be frozen. */
  terminate(): void {
    this.#calls.close(disposedError());
    this.#worker.terminate();
  }

  async #dispose(): Promise<void> {
    this.#calls.close(disposedError());
    if (this.#hasStarted && !this.crashed.aborted) {
      this.#receiver = new Calls((request) => this.#worker.postMessage(request));
      const signal = AbortSignal.timeout(DISPOSE_MILLISECONDS);
      await this.#receiver.call("unload", {}, { signal }).catch(() => undefined);
    }
    this.#worker.terminate();
  }

  #crashWith(message: string): void {
    const error = new RwkvError("runtime", message);
    this.#calls.close(error);
    this.#worker.terminate();
    this.#crash.abort(error);
  }
}
