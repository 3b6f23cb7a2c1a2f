// A tab's part in the leader election for a model: it follows the leader, or becomes the leader.
import { Calls, type Handlers } from "../connection.js";
import { RwkvError } from "../errors.js";
import { decode, type Reply } from "../protocol.js";
import type { EngineInfo, LoadOptions, Progress, ProgressOptions } from "../rwkv-web.js";
import { anyOf } from "../signals.js";
import { findLeader, type SearchOptions, type Session } from "./follower.js";
import { Leader } from "./leader.js";
import { stealLock, type HeldLock } from "./locks.js";
import { OwnWorker } from "./own-worker.js";
import { untilAwake } from "./sleep.js";

/** A follower keeps a worker for this long after a call, since a conversion is several calls. */
const SPARE_WORKER_MILLISECONDS = 30_000;

/** What a session has of its own. It is given to `open` in `py/rwkv_web/bridge/methods.py`. */
export interface SessionOptions extends Pick<LoadOptions, "state" | "layout"> {
  /** The options of each `loadLora`, by the id of its handle. */
  loras: Record<string, object>;
}

export interface Opened {
  session: Session;
  info: EngineInfo;
  /** The names of the tensors that the model's adapters change. */
  adaptedTensors: string[];
}

export interface JoinRequest extends SearchOptions {
  name: string;
  own: SessionOptions;
  /** Gives the worker the model, if this tab has to hold it. */
  prepare(worker: OwnWorker, handlers: ProgressOptions): Promise<void>;
}

export class Participant {
  #worker?: OwnWorker;
  /** Set while this tab holds the model. */
  #leader?: Leader;
  #session?: Session;
  #spareTimer?: ReturnType<typeof setTimeout>;

  constructor(
    private readonly workerUrl: URL,
    private readonly onCrash: (error: RwkvError) => void,
  ) {}

  /** This tab's worker, which is started if there is none. */
  worker(): OwnWorker {
    if (this.#worker && !this.#worker.isRetired) return this.#worker;
    const worker = new OwnWorker(this.workerUrl);
    worker.crashed.addEventListener("abort", () => {
      if (this.#worker === worker) this.onCrash(worker.crashed.reason as RwkvError);
    });
    this.#worker = worker;
    return worker;
  }

  /** Makes a call that uses no model, in this tab's own worker. */
  async callOwnWorker<Result>(method: string, options: object, handlers: Handlers) {
    clearTimeout(this.#spareTimer);
    try {
      return await this.worker().call<Result>(method, options, handlers);
    } finally {
      clearTimeout(this.#spareTimer);
      this.#spareTimer = setTimeout(() => this.#retireSpareWorker(), SPARE_WORKER_MILLISECONDS);
    }
  }

  /** Opens a session on the named model. It goes on trying for as long as leaders come and go. */
  async join(request: JoinRequest): Promise<Opened> {
    for (;;) {
      await untilAwake();
      const found = await findLeader(request.name, request);
      const session = found && "release" in found ? await this.#lead(found, request) : found;
      const opened = session && (await this.#open(session, request));
      if (opened) return opened;
    }
  }

  /** Ends the session. A worker that other tabs use stays with them, and any other keeps its model. */
  leave(): void {
    const session = this.#session;
    this.#session = undefined;
    session?.leave();
    if (this.#leader && !this.#leader.ended.aborted) this.#worker = undefined;
    this.#leader = undefined;
  }

  /** Leaves, and frees the model unless other tabs use it. */
  async unload(): Promise<void> {
    this.leave();
    if (!this.#worker?.isRetired) await this.#worker?.unload();
  }

  async dispose(): Promise<void> {
    clearTimeout(this.#spareTimer);
    this.leave();
    if (!this.#worker?.isRetired) await this.#worker?.dispose();
  }

  /** Loads the model as its leader. Gives undefined if the lock was lost meanwhile. */
  async #lead(lock: HeldLock, request: JoinRequest): Promise<Session | undefined> {
    const worker = this.worker();
    const leader = new Leader(request.name, lock, worker);
    const signal = anyOf(leader.ended, request.signal);
    function onProgress(progress: Progress) {
      leader.report(progress);
      request.onProgress?.(progress);
    }
    try {
      await request.prepare(worker, { signal, onProgress });
    } catch (error) {
      const wasReplaced = leader.ended.aborted && !worker.crashed.aborted;
      leader.close();
      if (!wasReplaced) throw worker.crashed.reason ?? error;
    }
    if (leader.ended.aborted) return undefined;
    this.#leader = leader;
    return leader.open();
  }

  /** Gives a new session its state and its LoRAs. Gives undefined if its leader went away. */
  async #open(session: Session, { name, own, signal }: JoinRequest): Promise<Opened | undefined> {
    this.#session = session;
    const isFollower = !this.#leader;
    const calls = new Calls((request) => {
      if (!session.ended.aborted) session.port.postMessage(request);
    });
    session.port.onmessage = ({ data }: MessageEvent<Reply>) => calls.receive(decode(data));
    // A leader has committed to its load, which can no longer be aborted.
    const handlers = { signal: anyOf(session.ended, isFollower ? signal : undefined) };
    try {
      const opened = await calls.call<Omit<Opened, "session">>("open", own, handlers);
      this.#retireSpareWorker();
      return { ...opened, session };
    } catch (error) {
      const hasLeaderGone = session.ended.aborted;
      const isLeaderBroken =
        isFollower && error instanceof RwkvError && error.code === "device-lost";
      this.leave();
      if (isLeaderBroken) await stealLock(name);
      else if (!hasLeaderGone) throw error;
      this.#worker?.crashed.throwIfAborted();
      return undefined;
    }
  }

  #retireSpareWorker(): void {
    if (this.#session && !this.#leader) this.#worker?.retire();
  }
}
