/** The chunks of one streamed reply. The worker runs ahead of the reader, so they queue here. */
export class ChunkQueue implements AsyncIterable<unknown> {
  /** As in OpenAI's client, aborting it stops the reply and ends the loop without an error. */
  readonly controller = new AbortController();
  #chunks: unknown[] = [];
  #outcome?: { failed: boolean; reason?: unknown };
  #waiting: (() => void)[] = [];
  #onRead?: () => void;
  readonly #onLeave: () => void;

  /** `onLeave` is called when the reader's loop ends, whether or not the reply has. */
  constructor(onLeave: () => void) {
    this.#onLeave = onLeave;
    this.controller.signal.addEventListener("abort", () => {
      this.discard();
      onLeave();
    });
  }

  push(chunk: unknown): void {
    this.#chunks.push(chunk);
    this.#wake();
  }

  end(): void {
    this.#outcome = { failed: false };
    this.#wake();
  }

  /** Makes the reader's loop throw `reason` after the queued chunks. With none, it just ends. */
  fail(reason: unknown): void {
    this.#outcome = { failed: reason !== undefined, reason };
    this.#wake();
  }

  /** Calls back once the reader has caught up with the chunks so far. */
  whenRead(callback: () => void): void {
    if (this.#chunks.length === 0) callback();
    else this.#onRead = callback;
  }

  /** Drops the chunks that have not been read. */
  discard(): void {
    this.#chunks = [];
  }

  async *[Symbol.asyncIterator](): AsyncIterator<unknown> {
    try {
      while (this.#chunks.length > 0 || !this.#outcome) {
        if (this.#chunks.length > 0) yield this.#chunks.shift();
        else await this.#waitForMore();
      }
      if (this.#outcome.failed) throw this.#outcome.reason;
    } finally {
      this.#onLeave();
    }
  }

  #waitForMore(): Promise<void> {
    this.#onRead?.();
    this.#onRead = undefined;
    return new Promise((wake) => this.#waiting.push(wake));
  }

  #wake(): void {
    for (const wake of this.#waiting.splice(0)) wake();
  }
}
