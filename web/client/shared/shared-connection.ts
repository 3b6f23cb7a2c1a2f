// The connection of an engine with `shared: true`. A shared model never changes: a tab that wants
// other weights moves to the model that has them, and leaves this one to the other tabs.
import { Calls, type Connection, disposedError, type Handlers } from "../connection.js";
import { messageOf, RwkvError } from "../errors.js";
import { snapshotOptions } from "../plain-copy.js";
import { decode, type Reply } from "../protocol.js";
import type * as Api from "../rwkv-web.js";
import { anyOf, unlessAborted } from "../signals.js";
import { CallLog } from "./call-log.js";
import { engineName, sitePrefix } from "./engine-name.js";
import type { Session } from "./follower.js";
import { isLeaderHere } from "./leader.js";
import { isAnyHeld } from "./locks.js";
import { type Opened, Participant, type JoinRequest, type SessionOptions } from "./participant.js";

/** The model that this tab has asked for, with all that it takes to have it again. */
interface Model {
  name: string;
  /** Those of `load`, without the state. */
  options: Api.LoadOptions;
  own: SessionOptions;
  adaptedTensors: string[];
}

const CHANGES = ["load", "unload", "setLora", "setState"];
/** These use no model, and are short enough to run in another tab's worker. */
const QUERIES = ["inspect", "check", "forecast"];

export class SharedConnection implements Connection {
  readonly #workerUrl: URL;
  readonly #onFailover: Api.StartOptions["onFailover"];
  readonly #participant: Participant;
  readonly #log: CallLog = new CallLog((message) => this.#calls.receive(message));
  readonly #calls: Calls = new Calls((request) => this.#log.post(request));
  /** Aborts, with the error for every call, at disposal or when this tab's Python crashes. */
  readonly #closing = new AbortController();
  #crash?: RwkvError;
  #model?: Model;
  #session?: Session;
  /** The end of the last change that was asked for, until that has come. */
  #lastChange?: Promise<unknown>;
  /** The search for a new session, after the last one has ended. */
  #recovery?: { stop: AbortController; done: Promise<void> };

  constructor(workerUrl: URL, onFailover?: Api.StartOptions["onFailover"]) {
    this.#onFailover = onFailover;
    this.#workerUrl = workerUrl;
    this.#participant = new Participant(workerUrl, (error) => {
      this.#crash = error;
      void this.#close(error);
    });
  }

  get info(): Api.EngineInfo | null {
    return this.#calls.info;
  }

  /** Starts Python, unless a tab of this site holds a model that this one may well want. */
  async started(handlers: Api.ProgressOptions): Promise<void> {
    if (!(await isAnyHeld(sitePrefix(this.#workerUrl)))) {
      await this.#participant.worker().started(handlers);
    }
  }

  async call<Result>(method: string, options: object, handlers: Handlers = {}): Promise<Result> {
    this.#closing.signal.throwIfAborted();
    handlers.signal?.throwIfAborted();
    const copy = snapshotOptions(options); // The call may have to wait, or be sent again.
    if (CHANGES.includes(method)) return (await this.#change(method, options, handlers)) as Result;

    const canAskLeader = this.#session && !this.#lastChange;
    if (method === "convert" || (QUERIES.includes(method) && !canAskLeader)) {
      return this.#callOwnWorker(method, copy, handlers);
    }
    if (this.#lastChange) {
      await unlessAborted(this.#lastChange, anyOf(this.#closing.signal, handlers.signal));
    }
    if (!this.#model) return this.#callOwnWorker(method, copy, handlers); // It says why not.
    const { own } = this.#model;
    const result = await this.#calls.call<Result>(method, copy, handlers);
    if (method === "loadLora") own.loras[(result as Api.LoadedLora).id] = options;
    if (method === "unloadLora") void this.#forgetLora(own, options as { lora: Api.LoadedLora });
    if (method !== "diagnostics") return result;
    const isLeader = this.#session !== undefined && isLeaderHere(this.#session);
    return { ...result, shared: isLeader ? "leader" : "follower" };
  }

  interrupt(): void {
    this.#calls.interrupt();
  }

  dispose(): Promise<void> {
    return this.#close(disposedError());
  }

  async #close(error: RwkvError): Promise<void> {
    this.#calls.close(error);
    this.#closing.abort(error);
    this.#detach();
    await this.#participant.dispose();
  }

  #callOwnWorker<Result>(method: string, options: object, handlers: Handlers): Promise<Result> {
    const signal = anyOf(this.#closing.signal, handlers.signal);
    return this.#participant.callOwnWorker(method, options, { ...handlers, signal });
  }

  /** A request that has begun with an unloaded LoRA would need it again after a failover. */
  async #forgetLora({ loras }: SessionOptions, { lora }: { lora: Api.LoadedLora }): Promise<void> {
    await this.#log.untilEnded();
    delete loras[lora.id];
  }

  /** Makes a change after this tab's earlier calls, and before its later ones. */
  #change(method: string, options: Api.LoadOptions, handlers: Handlers): Promise<unknown> {
    const earlier = this.#lastChange;
    const signal = anyOf(this.#closing.signal, handlers.signal);
    const result = (async () => {
      if (earlier) await unlessAborted(earlier, signal);
      this.#log.stopWaitingForReaders();
      await unlessAborted(this.#log.untilEnded(), signal);
      return this.#apply(method, options, { ...handlers, signal });
    })();
    const done = Promise.allSettled([earlier, result]).then(() => {
      if (this.#lastChange === done) this.#lastChange = undefined;
    });
    this.#lastChange = done;
    return result;
  }

  async #apply(method: string, options: Api.LoadOptions, handlers: Handlers): Promise<unknown> {
    if (method === "load") return this.#load(options, handlers);
    if (method === "unload") return this.#unload();
    const model = this.#model;
    if (!model) return this.#callOwnWorker(method, options, handlers);
    if (method === "setLora") return this.#setLora(model, options.lora, handlers);
    await this.#calls.call("setState", options, handlers);
    model.own = { ...model.own, state: options.state, layout: options.layout };
  }

  async #load({ state, ...options }: Api.LoadOptions, handlers: Handlers) {
    const name = await engineName(this.#workerUrl, options);
    const own = { state, layout: options.layout, loras: {} };
    const opened = await this.#moveTo({ name, options, own }, handlers, (worker, handlers) =>
      worker.load(name, { ...options, state, ...handlers }),
    );
    return opened.info;
  }

  async #unload(): Promise<void> {
    await this.#stopRecovery();
    this.#forgetModel();
    await this.#participant.unload();
  }

  async #setLora(before: Model, lora: Api.LoadOptions["lora"], handlers: Handlers) {
    const options = { ...before.options, lora };
    const name = await engineName(this.#workerUrl, options);
    const { state, layout } = before.own;
    let report: Api.LoraReport | undefined;
    const next = { name, options, own: before.own };
    const opened = await this.#moveTo(next, handlers, async (worker, handlers) => {
      const canChangeInPlace = worker.engineName === before.name;
      if (!canChangeInPlace) return worker.load(name, { ...options, ...handlers });
      report = await worker.setLora(name, { lora, state, layout, ...handlers });
    });
    const { adaptedTensors, info } = opened;
    const changed = name === before.name ? [] : [...before.adaptedTensors, ...adaptedTensors];
    const tensors = adaptedTensors.length;
    return report ?? { changed: new Set(changed).size, tensors, adapters: info.lora };
  }

  /** Leaves the model for another. After a failure, this tab goes back to it. */
  async #moveTo(
    next: Omit<Model, "adaptedTensors">,
    handlers: Handlers,
    prepare: JoinRequest["prepare"],
  ): Promise<Opened> {
    await this.#stopRecovery();
    this.#detach();
    this.#participant.leave();
    try {
      const opened = await this.#join(next, handlers, prepare);
      this.#model = { ...next, adaptedTensors: opened.adaptedTensors };
      this.#attach(opened);
      return opened;
    } catch (error) {
      if (this.#model) {
        // The caller is told afterwards, so that `info` says whether it still has a model.
        await unlessAborted(this.#recover(this.#model), handlers.signal).catch(() => undefined);
      } else if (!this.#closing.signal.aborted) {
        await this.#participant.unload();
      }
      throw error;
    }
  }

  async #join(
    { name, own }: Pick<Model, "name" | "own">,
    { signal, onProgress }: Handlers,
    prepare: JoinRequest["prepare"],
  ): Promise<Opened> {
    const isWaiting = () => !this.#session || !this.#log.isIdle;
    const opened = await this.#participant.join({
      name,
      own,
      prepare,
      isWaiting,
      signal,
      onProgress,
    });
    if (this.#closing.signal.aborted) await this.#participant.dispose();
    this.#closing.signal.throwIfAborted();
    return opened;
  }

  #attach({ session, info }: Opened): void {
    const { port, ended } = session;
    const onEnd = () => {
      if (this.#session !== session) return;
      this.#detach();
      const done = this.#recover(this.#model!);
      this.#onFailover?.(done);
    };
    this.#session = session;
    this.#calls.receive({ type: "info", info });
    if (ended.aborted) return onEnd();
    ended.addEventListener("abort", onEnd);
    port.onmessage = ({ data }: MessageEvent<Reply | string>) => this.#log.receive(decode(data));
    this.#log.attach((request) => port.postMessage(request));
  }

  #detach(): void {
    if (this.#session) this.#session.port.onmessage = null;
    this.#session = undefined;
    this.#log.detach();
  }

  #forgetModel(): void {
    this.#detach();
    this.#model = undefined;
    this.#calls.receive({ type: "info", info: null });
  }

  /** Starts the search for a new session. If that fails, so do the calls that wait for it. */
  #recover(model: Model): Promise<void> {
    const stop = new AbortController();
    const signal = anyOf(stop.signal, this.#closing.signal);
    const outcome = this.#rejoin(model, signal).catch(async (cause: unknown) => {
      if (this.#crash) throw failoverError(this.#crash);
      if (signal.aborted) return;
      this.#forgetModel();
      const error = failoverError(cause);
      this.#log.failAll(error);
      await this.#participant.unload().catch(() => undefined); // only if the worker has gone
      throw error;
    });
    this.#recovery = { stop, done: outcome.catch(() => undefined) };
    return outcome;
  }

  /** Gets the same model back, from another tab or by loading it here. */
  async #rejoin(model: Model, signal: AbortSignal): Promise<void> {
    this.#participant.leave();
    const opened = await this.#join(model, { signal }, async (worker, handlers) => {
      if (worker.engineName === model.name) return;
      await worker.load(model.name, { ...model.options, ...handlers });
    });
    if (opened.info.fingerprint !== this.info?.fingerprint) {
      throw new RwkvError("file", "Its files have changed since it was loaded.");
    }
    this.#attach(opened);
  }

  async #stopRecovery(): Promise<void> {
    while (this.#recovery) {
      const { stop, done } = this.#recovery;
      this.#recovery = undefined;
      stop.abort();
      await done;
    }
  }
}

function failoverError(cause: unknown): RwkvError {
  const message = "The tab that held the model has gone, and this one could not load it again.";
  const fields = cause instanceof RwkvError ? { reason: cause.reason, details: cause.details } : {};
  const error = new RwkvError("no-model", `${message} ${messageOf(cause)}`, fields);
  error.cause = cause;
  return error;
}
