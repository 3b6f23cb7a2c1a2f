// The holder of a model's lock. It lets other tabs into its worker, for as long as any uses it.
import type { HostRequest } from "../protocol.js";
import type { Progress } from "../rwkv-web.js";
import type { Session } from "./guest.js";
import { enterLobby, isPingFor, type Lobby, type LobbyMessage } from "./lobby.js";
import { acquire, type HeldLock } from "./locks.js";
import { onPage } from "./sleep.js";

/** What a host needs of its worker. */
export interface HostedWorker {
  readonly crashed: AbortSignal;
  post(request: HostRequest, transfer?: Transferable[]): void;
  /** Frees its model, and ends it. */
  retire(): void;
}

const hostsInThisTab = new Set<string>();

export function isHostedHere({ host }: Session): boolean {
  return hostsInThisTab.has(host);
}

export class Host {
  readonly #id = crypto.randomUUID();
  readonly #name: string;
  readonly #worker: HostedWorker;
  readonly #lobby: Lobby;
  readonly #ending = new AbortController();
  /** The other tabs' sessions. Until the model has loaded, they only wait. */
  readonly #guests = new Set<string>();
  /** Undefined while this page is asleep. */
  #lock?: HeldLock;
  #isOpen = false;
  #hasOwnerLeft = false;

  constructor(name: string, lock: HeldLock, worker: HostedWorker) {
    this.#name = name;
    this.#worker = worker;
    this.#lobby = enterLobby(name, (message) => this.#receive(message));
    hostsInThisTab.add(this.#id);
    worker.post({ type: "answer-pings", lobby: name, host: this.#id });
    worker.crashed.addEventListener("abort", () => this.#giveUp(), { signal: this.ended });
    onPage("sleep", () => this.#sleep(), this.ended);
    onPage("wake", () => void this.#wake(), this.ended);
    this.#hold(lock);
  }

  get ended(): AbortSignal {
    return this.#ending.signal;
  }

  /** Shows the tabs that wait how far the load has come. */
  report(progress: Progress): void {
    if (this.#guests.size > 0) this.#lobby.post({ type: "progress", progress });
  }

  /**
   * Admits the guests, once the worker has loaded the model, and gives the owner's own session.
   * If the owner leaves that while guests remain, the worker stays with them.
   */
  open(): Session {
    this.#isOpen = true;
    const { port1: port, port2: workersPort } = new MessageChannel();
    this.#worker.post({ type: "admit", session: this.#id, port: workersPort }, [workersPort]);
    for (const session of this.#guests) this.#worker.post({ type: "admit", session });

    const leaving = new AbortController();
    const leave = () => {
      port.close();
      leaving.abort();
      this.#worker.post({ type: "dismiss", session: this.#id });
      this.#hasOwnerLeft = true;
      if (this.#guests.size === 0) this.close();
    };
    this.ended.addEventListener("abort", () => leaving.abort());
    return { port, host: this.#id, ended: leaving.signal, leave };
  }

  /** Ends every session and releases the lock. The worker keeps its model. */
  close(): void {
    if (this.ended.aborted) return;
    for (const session of [this.#id, ...this.#guests]) {
      this.#worker.post({ type: "dismiss", session });
    }
    this.#worker.post({ type: "answer-pings" });
    hostsInThisTab.delete(this.#id);
    this.#lobby.close();
    this.#lock?.release();
    this.#ending.abort();
  }

  #giveUp(): void {
    if (this.ended.aborted) return;
    this.#worker.retire();
    this.close();
  }

  #hold(lock: HeldLock): void {
    this.#lock = lock;
    lock.stolen.addEventListener("abort", () => this.#giveUp());
    this.#lobby.post({ type: "elected", host: this.#id });
  }

  #receive(message: LobbyMessage): void {
    if (!this.#lock || !isPingFor(this.#id, message)) return;
    const { guest, host } = message;
    this.#lobby.post({ type: "pong", guest, host: this.#id });
    if (host !== undefined && !this.#guests.has(guest)) void this.#serve(guest);
  }

  async #serve(session: string): Promise<void> {
    this.#guests.add(session);
    if (this.#isOpen) this.#worker.post({ type: "admit", session });
    const presence = await acquire(session, { signal: this.ended }); // It is free once the tab goes.
    presence?.release();
    this.#guests.delete(session);
    this.#worker.post({ type: "dismiss", session });
    if (this.#hasOwnerLeft && this.#guests.size === 0) this.#giveUp();
  }

  /** A tab that is alone keeps its copy through a sleep, but lets a new tab be the host. */
  #sleep(): void {
    if (this.#guests.size > 0) return this.#giveUp();
    this.#lock?.release();
    this.#lock = undefined;
  }

  async #wake(): Promise<void> {
    const lock = await acquire(this.#name, { ifAvailable: true });
    if (!lock) this.#giveUp();
    else if (this.ended.aborted) lock.release();
    else this.#hold(lock);
  }
}
