// The page's end of the protocol: calls as promises, and streamed replies as async iterables.
import { ChunkQueue } from "./chunk-queue.js";
import { messageOf, RwkvError } from "./errors.js";
import { copyOptions, notPlainError } from "./plain-copy.js";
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

/** What an engine's methods are made of: a worker of its own, or one that tabs share. */
export interface Connection {
  readonly info: EngineInfo | null;
  /** Calls a method of `py/rwkv_web/bridge`. A streamed reply resolves to a `ChunkQueue`. */
  call<Result>(method: string, options: object, handlers?: Handlers): Promise<Result>;
  interrupt(): void;
  dispose(): Promise<void>;
}

/** One count for the whole page, since several `Calls` may use a port in turn. */
let lastId = START;

export function disposedError(): RwkvError {
  return new RwkvError("disposed", "This engine has been disposed of. Make a new one.");
}

/** The calls that the other end of a port has not answered yet. */
export class Calls {
  info: EngineInfo | null = null;
  readonly #send: (request: Request) => void;
  readonly #calls = new Map<number, Call>();
  /** The error that every call throws from now on. */
  #closed?: RwkvError;

  constructor(send: (request: Request) => void) {
    this.#send = send;
  }

  /** Resolves once Python has started. */
  started(handlers: Handlers): Promise<unknown> {
    return this.#awaitReply(START, handlers);
  }

  async call<Result>(method: string, options: object, handlers: Handlers = {}): Promise<Result> {
    if (this.#closed) throw this.#closed;
    handlers.signal?.throwIfAborted();
    const id = ++lastId;
    const copy = copyOptions(options);
    try {
      this.#send({ type: "call", id, method, options: copy });
    } catch (error) {
      throw notPlainError(error);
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

  /** Acts on a message from the other end. */
  receive(message: Reply | Chunk): void {
    if (Array.isArray(message)) {
      const [id, chunk] = message;
      this.#calls.get(id)?.stream?.push(chunk);
    } else if (message.type === "info") {
      if (!this.#closed) this.info = message.info;
    } else {
      this.#deliver(message);
    }
  }

  /** Fails every call, now and later. */
  close(error: RwkvError): void {
    this.#closed = error;
    this.info = null;
    for (const id of [...this.#calls.keys()]) this.#cancel(id, error);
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
}
