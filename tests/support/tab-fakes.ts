// Web Locks and broadcast channels for unit tests. They work by timers, so that a test can fake time.

export class FakeChannel {
  static #open: FakeChannel[] = [];
  onmessage: ((event: { data: unknown }) => void) | null = null;
  /** Whether its thread is busy or frozen, and so receives nothing. */
  isStalled = false;

  constructor(readonly name: string) {
    FakeChannel.#open.push(this);
  }

  static get newest(): FakeChannel | undefined {
    return FakeChannel.#open.at(-1);
  }

  static closeAll(): void {
    FakeChannel.#open = [];
  }

  postMessage(data: unknown): void {
    for (const other of FakeChannel.#open) {
      if (other !== this && other.name === this.name) setTimeout(() => other.#receive(data), 1);
    }
  }

  close(): void {
    FakeChannel.#open = FakeChannel.#open.filter((other) => other !== this);
  }

  #receive(data: unknown): void {
    if (FakeChannel.#open.includes(this) && !this.isStalled) this.onmessage?.({ data });
  }
}

/** It carries messages from `port1` to `port2` only, and at once. */
export class FakeMessageChannel {
  readonly port2 = { onmessage: null as FakeChannel["onmessage"], close() {} };
  readonly port1 = { postMessage: (data: unknown) => this.port2.onmessage?.({ data }), close() {} };
}

interface LockRequest {
  grant(): void;
  reject(reason: unknown): void;
}

/** Exclusive locks. The first request in each queue holds its lock. */
export class FakeLocks {
  readonly #queues = new Map<string, LockRequest[]>();

  request(name: string, options: LockOptions, work: (lock: object | null) => unknown) {
    const queue = this.#queues.get(name) ?? [];
    this.#queues.set(name, queue);
    return new Promise((resolve, reject) => {
      function remove() {
        const index = queue.indexOf(request);
        if (index >= 0) queue.splice(index, 1);
        if (index === 0) queue[0]?.grant();
      }
      const request: LockRequest = {
        grant: () => setTimeout(() => Promise.resolve(work({})).then(resolve).then(remove), 1),
        reject,
      };
      options.signal?.addEventListener("abort", () => {
        if (queue.indexOf(request) < 1) return;
        remove();
        reject(options.signal!.reason);
      });

      if (options.ifAvailable && queue.length > 0) return resolve(work(null));
      if (options.steal) queue.splice(0, 1, request)[0]?.reject(new Error("Stolen"));
      else queue.push(request);
      if (queue[0] === request) request.grant();
    });
  }
}
