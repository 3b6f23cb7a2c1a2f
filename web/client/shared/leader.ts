// The tab that holds a model's lock. It lets other tabs into its worker, for as long as any uses it.
import type { LeaderRequest } from "../protocol.js";
import type { Progress } from "../rwkv-web.js";
import type { Session } from "./follower.js";
import {
  openElectionChannel,
  isPingFor,
  type ElectionChannel,
  type ElectionMessage,
} from "./election-channel.js";
import { acquire, type HeldLock } from "./locks.js";
import { onPage } from "./sleep.js";

/** What a leader needs of its worker. */
export interface LeaderWorker {
  readonly crashed: AbortSignal;
  post(request: LeaderRequest, transfer?: Transferable[]): void;
  /** Frees its model, and ends it. */
  retire(): void;
}

const leadersInThisTab = new Set<string>();

export function isLeaderHere({ leader }: Session): boolean {
  return leadersInThisTab.has(leader);
}

export class Leader {
  readonly #id = crypto.randomUUID();
  readonly #name: string;
  readonly #worker: LeaderWorker;
  readonly #channel: ElectionChannel;
  readonly #ending = new AbortController();
  /** The other tabs' sessions. Until the model has loaded, they only wait. */
  readonly #followers = new Set<string>();
  /** Undefined while this page is asleep. */
  #lock?: HeldLock;
  #isOpen = false;
  #hasOwnTabLeft = false;

  constructor(name: string, lock: HeldLock, worker: LeaderWorker) {
    this.#name = name;
    this.#worker = worker;
    this.#channel = openElectionChannel(name, (message) => this.#receive(message));
    leadersInThisTab.add(this.#id);
    worker.post({ type: "answer-pings", channel: name, leader: this.#id });
    worker.crashed.addEventListener("abort", () => this.#giveUp(), { signal: this.ended });
    onPage("sleep", () => this.#sleep(), this.ended);
    onPage("wake", () => void this.#wake(), this.ended);
    this.#lead(lock);
  }

  get ended(): AbortSignal {
    return this.#ending.signal;
  }

  /** Shows the tabs that wait how far the load has come. */
  report(progress: Progress): void {
    if (this.#followers.size > 0) this.#channel.post({ type: "progress", progress });
  }

  /**
   * Admits the followers, once the worker has loaded the model, and gives this tab's own session.
   * If this tab leaves that while followers remain, the worker stays with them.
   */
  open(): Session {
    this.#isOpen = true;
    const { port1: port, port2: workersPort } = new MessageChannel();
    this.#worker.post({ type: "admit", session: this.#id, port: workersPort }, [workersPort]);
    for (const session of this.#followers) this.#worker.post({ type: "admit", session });

    const leaving = new AbortController();
    const leave = () => {
      port.close();
      leaving.abort();
      this.#worker.post({ type: "dismiss", session: this.#id });
      this.#hasOwnTabLeft = true;
      if (this.#followers.size === 0) this.close();
    };
    this.ended.addEventListener("abort", () => leaving.abort());
    return { port, leader: this.#id, ended: leaving.signal, leave };
  }

  /** Ends every session and releases the lock. The worker keeps its model. */
  close(): void {
    if (this.ended.aborted) return;
    for (const session of [this.#id, ...this.#followers]) {
      this.#worker.post({ type: "dismiss", session });
    }
    this.#worker.post({ type: "answer-pings" });
    leadersInThisTab.delete(this.#id);
    this.#channel.close();
    this.#lock?.release();
    this.#ending.abort();
  }

  #giveUp(): void {
    if (this.ended.aborted) return;
    this.#worker.retire();
    this.close();
  }

  #lead(lock: HeldLock): void {
    this.#lock = lock;
    lock.stolen.addEventListener("abort", () => this.#giveUp());
    this.#channel.post({ type: "elected", leader: this.#id });
  }

  #receive(message: ElectionMessage): void {
    if (!this.#lock || !isPingFor(this.#id, message)) return;
    const { follower, leader } = message;
    this.#channel.post({ type: "pong", follower, leader: this.#id });
    if (leader !== undefined && !this.#followers.has(follower)) void this.#serve(follower);
  }

  async #serve(session: string): Promise<void> {
    this.#followers.add(session);
    if (this.#isOpen) this.#worker.post({ type: "admit", session });
    const presence = await acquire(session, { signal: this.ended }); // free once the tab goes
    presence?.release();
    this.#followers.delete(session);
    this.#worker.post({ type: "dismiss", session });
    if (this.#hasOwnTabLeft && this.#followers.size === 0) this.#giveUp();
  }

  /** A tab that is alone keeps its copy through a sleep, but lets a new tab be the leader. */
  #sleep(): void {
    if (this.#followers.size > 0) return this.#giveUp();
    this.#lock?.release();
    this.#lock = undefined;
  }

  async #wake(): Promise<void> {
    const lock = await acquire(this.#name, { ifAvailable: true });
    if (!lock) this.#giveUp();
    else if (this.ended.aborted) lock.release();
    else this.#lead(lock);
  }
}
