// The page's end of the protocol: calls as promises, and streamed replies as async iterables.
import { ChunkQueue } from "./chunk-queue.js";
import { messageOf, RwkvError } from "./errors.js";
import { plainCopy } from "./plain-copy.js";
import { type Chunk, type Reply, type Request, START } from "./protocol.js";
import type { EngineInfo, ProgressOptions, TuneOptions } from "./rwkv-web.js";

/** The parts of a call's options that stay in the page: its signals and its callbacks. */
export interface Handlers extends ProgressOptions, Pick<TuneOptions, "onStep" | "onSave" | "stop"> {
  write?: (bytes: Uint8Array<ArrayBuffer>) => Promise<void>;
}

/**
 * A call that the worker has not finished. If the reply is streamed, `open` resolves the call's
 * promise with the stream, and `resolve` and `reject` then end that stream.
 */
interface Call extends Handlers {
  open(stream: ChunkQueue): void;
  resolve(value: unknown): void;
  reject(reason: unknown): void;
  ignoreSignal(): void;
  stream?: ChunkQueue;
}

/** How long Python may take to free the GPU before its worker is ended regardless. */
const DISPOSE_MILLISECONDS = 1000;

/** One worker, and the calls that it has not answered yet. */
export class Connection {
  info: EngineInfo | null = null;
  readonly #worker: Worker;
  readonly #calls = new Map<number, Call>();
  #lastId = START;
  /** Set once the worker has crashed or been disposed of: the error that later calls throw. */
  #closed?: RwkvError;
  #disposal?: Promise<void>;

  constructor(workerUrl: URL) {
    this.#worker = new Worker(workerUrl, { type: "module", name: "rwkv-web" });
    this.#worker.onmessage = ({ data }: MessageEvent<Reply | string>) => this.#receive(data);
    this.#worker.onerror = (event) => {
      // A worker that has started reports its own crashes. A script that cannot be fetched raises
      // a plain Event.
      const hasStarted = !this.#calls.has(START);
      if (hasStarted && event instanceof ErrorEvent) return;
      this.#crash(
        `The worker ${workerUrl.href} could not start. Check the connection, and that baseUrl ` +
          "names the folder that `rwkv-web build` wrote. With Vite, add the rwkv-web/vite plug-in.",
      );
    };
  }

  /** Resolves once Python has started. */
  started(handlers: Handlers): Promise<unknown> {
    return this.#awaitReply(START, handlers);
  }

  /** Calls a method of `py/rwkv_web/bridge`. A streamed reply resolves to a `ChunkQueue`. */
  async call<Result>(method: string, options: object, handlers: Handlers = {}): Promise<Result> {
    if (this.#closed) throw this.#closed;
    handlers.signal?.throwIfAborted();
    const id = ++this.#lastId;
    try {
      this.#send({ type: "call", id, method, options: plainCopy(options) });
    } catch (error) {
      if (error instanceof RwkvError) throw error;
      throw new RwkvError("option", `The options must be plain data: ${messageOf(error)}`);
    }
    const stop = () => this.#send({ type: "stop", id });
    if (handlers.stop?.aborted) stop();
    handlers.stop?.addEventListener("abort", stop);
    try {
      return (await this.#awaitReply(id, handlers)) as Result;
    } finally {
      handlers.stop?.removeEventListener("abort", stop);
    }
  }

  interrupt(): void {
    if (!this.#closed) this.#send({ type: "interrupt" });
  }

  dispose(): Promise<void> {
    this.#disposal ??= this.#dispose();
    return this.#disposal;
  }

  async #dispose(): Promise<void> {
    const running = !this.#closed && !this.#calls.has(START);
    this.#close(new RwkvError("disposed", "This engine has been disposed of. Make a new one."));
    if (running) {
      const id = ++this.#lastId;
      this.#send({ type: "call", id, method: "unload", options: {} });
      const signal = AbortSignal.timeout(DISPOSE_MILLISECONDS);
      await this.#awaitReply(id, { signal }).catch(() => undefined);
    }
    this.#worker.terminate();
  }

  #send(request: Request): void {
    this.#worker.postMessage(request);
  }

  /** Registers a call, and settles when the worker answers it or its signal is aborted. */
  #awaitReply(id: number, handlers: Handlers): Promise<unknown> {
    const { signal } = handlers;
    return new Promise((resolve, reject) => {
      const abort = () => this.#cancel(id, signal?.reason);
      const ignoreSignal = () => signal?.removeEventListener("abort", abort);
      const forget = () => {
        this.#calls.delete(id);
        ignoreSignal();
      };
      const call: Call = {
        ...handlers,
        ignoreSignal,
        open(stream) {
          call.stream = stream;
          resolve(stream);
        },
        resolve(value) {
          forget();
          if (call.stream) call.stream.end();
          else resolve(value);
        },
        reject(reason) {
          forget();
          if (call.stream) call.stream.fail(reason);
          else reject(reason);
        },
      };
      this.#calls.set(id, call);
      signal?.addEventListener("abort", abort);
    });
  }

  /** Stops a call in the worker, and rejects it. With no reason, its stream just ends. */
  #cancel(id: number, reason: unknown): void {
    const call = this.#calls.get(id);
    if (!call) return;
    this.#send({ type: "cancel", id });
    call.stream?.discard();
    call.reject(reason);
  }

  #receive(reply: Reply | string): void {
    if (typeof reply === "string") {
      const [id, chunk] = JSON.parse(reply) as Chunk;
      this.#calls.get(id)?.stream?.push(chunk);
    } else if (reply.type === "crash") {
      this.#crash(reply.message);
    } else if (reply.type === "info") {
      if (!this.#closed) this.info = reply.info;
    } else {
      this.#deliver(reply);
    }
  }

  #deliver(reply: Extract<Reply, { id: number }>): void {
    const { id } = reply;
    const call = this.#calls.get(id);
    if (!call) return; // It was cancelled while this reply was under way.
    switch (reply.type) {
      case "result":
        return call.resolve(reply.value);
      case "error":
        return call.reject(new RwkvError(reply.code, reply.message, reply.fields));
      case "progress":
        return call.onProgress?.({ stage: reply.stage, done: reply.done, total: reply.total });
      case "event":
        call[reply.name]?.(reply.value);
        return;
      case "stream":
        return call.open(new ChunkQueue(() => this.#cancel(id, undefined)));
      case "pause":
        return call.stream?.whenRead(() => this.#send({ type: "go-on", id }));
      case "commit":
        call.ignoreSignal();
        return this.#send({ type: "go-on", id });
      case "write":
        call.write?.(reply.bytes).then(
          () => this.#send({ type: "go-on", id }),
          (error: unknown) => {
            const message = `The file could not be written: ${messageOf(error)}`;
            this.#cancel(id, new RwkvError("file", message));
          },
        );
    }
  }

  #crash(message: string): void {
    this.#close(new RwkvError("runtime", message));
    this.#worker.terminate();
  }

  #close(error: RwkvError): void {
    this.#closed = error;
    this.info = null;
    for (const id of [...this.#calls.keys()]) this.#cancel(id, error);
  }
}
