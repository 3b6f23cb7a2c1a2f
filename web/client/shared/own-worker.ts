// The worker of a shared engine. A tab needs one only to hold the model, or for work without one.
import type { Handlers } from "../connection.js";
import type { LeaderRequest } from "../protocol.js";
import type { LoadOptions, LoraReport, ProgressOptions } from "../rwkv-web.js";
import { WorkerConnection } from "../worker-connection.js";
import type { LeaderWorker } from "./leader.js";

export class OwnWorker implements LeaderWorker {
  readonly #connection: WorkerConnection;
  #engineName?: string;
  /** Calls that do not use the model, such as a conversion's. They outlast the worker's retirement. */
  #runningCalls = 0;
  #isRetired = false;

  constructor(url: URL) {
    this.#connection = new WorkerConnection(url);
  }

  /** That of the model which it has loaded. */
  get engineName(): string | undefined {
    return this.#engineName;
  }

  get isRetired(): boolean {
    return this.#isRetired;
  }

  get crashed(): AbortSignal {
    return this.#connection.crashed;
  }

  started(handlers: ProgressOptions): Promise<void> {
    return this.#connection.started(handlers);
  }

  async load(engineName: string, options: LoadOptions): Promise<void> {
    await this.#connection.load(options);
    this.#engineName = engineName;
  }

  /** Gives the loaded model the adapters of `options`. Its state must still fit afterwards. */
  async setLora(engineName: string, options: LoadOptions): Promise<LoraReport> {
    const { lora, state, layout, signal, onProgress } = options;
    await this.#connection.call("setState", { state, layout }, { signal });
    const handlers = { signal, onProgress };
    const report = await this.#connection.call<LoraReport>("setLora", { lora }, handlers);
    this.#engineName = engineName;
    return report;
  }

  async unload(): Promise<void> {
    if (this.#engineName === undefined) return;
    this.#engineName = undefined;
    await this.#connection.call("unload", {});
  }

  async call<Result>(method: string, options: object, handlers: Handlers): Promise<Result> {
    this.#runningCalls++;
    try {
      await this.started({ signal: handlers.signal });
      return await this.#connection.call(method, options, handlers);
    } finally {
      this.#runningCalls--;
      if (this.#isRetired) this.retire();
    }
  }

  post(request: LeaderRequest, transfer?: Transferable[]): void {
    this.#connection.post(request, transfer);
  }

  retire(): void {
    this.#isRetired = true;
    if (this.#runningCalls === 0) this.#connection.terminate();
    else this.unload().catch(() => undefined); // It fails only if the worker has gone anyway.
  }

  dispose(): Promise<void> {
    this.#isRetired = true;
    return this.#connection.dispose();
  }
}
