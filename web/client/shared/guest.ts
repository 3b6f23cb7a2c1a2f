// A tab's search for the host of a model, and its watch over that host afterwards.
import type { ProgressOptions } from "../rwkv-web.js";
import { enterLobby, type LobbyMessage } from "./lobby.js";
import { acquire, evictHolder, type HeldLock } from "./locks.js";
import { onPage } from "./sleep.js";

export const PING_MILLISECONDS = 1000;
/** Pings are counted, and not seconds, so that a guest which was itself held up blames no host. */
export const MAX_UNANSWERED_PINGS = 6;
/** Only the host's page can admit a guest. If just its worker answers, a dialog may be blocking it. */
export const MAX_PINGS_FOR_ADMISSION = 30;

/** A tab's line to the worker that holds its model. */
export interface Session {
  readonly port: MessagePort | BroadcastChannel;
  /** The id of that worker's `Host`. */
  readonly host: string;
  /** Aborts when the session is over, for whatever reason. */
  readonly ended: AbortSignal;
  leave(): void;
}

export interface SearchOptions extends ProgressOptions {
  /** Whether this tab waits for an answer. An idle one lets a silent host be. */
  isWaiting(): boolean;
}

/**
 * Queues for the model's lock, and meanwhile asks its holder for a session. Gives whichever comes
 * first, or undefined if the search must start again. Rejects if the signal aborts.
 */
export async function findHost(
  name: string,
  { signal, onProgress, isWaiting }: SearchOptions,
): Promise<Session | HeldLock | undefined> {
  signal?.throwIfAborted();
  const guest = `rwkv-web.session ${crypto.randomUUID()}`;
  const ending = new AbortController();
  const leave = () => ending.abort();
  const outcome = Promise.withResolvers<Session | HeldLock | undefined>();
  let host: string | undefined;
  let isAdmitted = false;
  let unanswered = 0;
  let unansweredByPage = 0;

  function ping() {
    lobby.post({ type: "ping", guest, host });
  }

  function receive(message: LobbyMessage) {
    if (message.type === "progress" && !isAdmitted) onProgress?.(message.progress);
    const isAnswer = message.type === "pong" && message.guest === guest;
    if (!isAnswer && message.type !== "elected") return;
    unanswered = 0;
    if (message.host === undefined) return;
    unansweredByPage = 0;
    if (message.host === host) return;
    if (host !== undefined) return leave();
    host = message.host;
    ping();
  }

  function watch() {
    if (isAdmitted && !isWaiting()) return;
    unanswered++;
    if (!isAdmitted) unansweredByPage++;
    if (unanswered <= MAX_UNANSWERED_PINGS && unansweredByPage <= MAX_PINGS_FOR_ADMISSION) {
      return ping();
    }
    unanswered = unansweredByPage = 0;
    void evictHolder(name);
  }

  // The host waits for this lock, and so learns that this tab has gone, even if it crashed.
  const presence = await acquire(guest);
  const lobby = enterLobby(name, receive);
  const port = new BroadcastChannel(guest);
  const timer = setInterval(watch, PING_MILLISECONDS);
  ending.signal.addEventListener("abort", () => {
    clearInterval(timer);
    lobby.close();
    port.close();
    presence?.release();
    outcome.resolve(undefined);
  });
  onPage("sleep", leave, ending.signal);

  port.onmessage = () => {
    isAdmitted = true;
    outcome.resolve({ port, host: host!, ended: ending.signal, leave });
  };
  void acquire(name, { signal: ending.signal }).then((lock) => {
    // For a guest, the lock means that its host has gone. Passing it on tells the next guest.
    if (isAdmitted || ending.signal.aborted) lock?.release();
    else outcome.resolve(lock);
    leave();
  });
  ping();

  if (signal?.aborted) leave();
  signal?.addEventListener("abort", leave);
  const found = await outcome.promise;
  signal?.removeEventListener("abort", leave);
  if (!found) signal?.throwIfAborted();
  return found;
}
