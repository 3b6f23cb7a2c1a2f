// A follower's search for a model's leader, and the heartbeat by which it watches that leader.
import type { ProgressOptions } from "../rwkv-web.js";
import { openElectionChannel, type ElectionMessage } from "./election-channel.js";
import { acquire, stealLock, type HeldLock } from "./locks.js";
import { onPage } from "./sleep.js";

export const PING_MILLISECONDS = 1000;
/** A count, and not a time, so that a follower which was itself held up blames no leader. */
export const MAX_UNANSWERED_PINGS = 6;
/** Only the leader's page admits followers. If just its worker answers, a dialog may block it. */
export const MAX_PINGS_FOR_ADMISSION = 30;

/** A tab's line to the worker that holds its model. */
export interface Session {
  readonly port: MessagePort | BroadcastChannel;
  /** The id of that worker's `Leader`. */
  readonly leader: string;
  /** Aborts when the session is over, for whatever reason. */
  readonly ended: AbortSignal;
  leave(): void;
}

export interface SearchOptions extends ProgressOptions {
  /** Whether this tab waits for an answer. An idle one lets a silent leader be. */
  isWaiting(): boolean;
}

/**
 * Queues for the model's lock, and meanwhile asks the leader for a session. Gives whichever comes
 * first, or undefined if the search must start again. Rejects if the signal aborts.
 */
export async function findLeader(
  name: string,
  { signal, onProgress, isWaiting }: SearchOptions,
): Promise<Session | HeldLock | undefined> {
  signal?.throwIfAborted();
  const follower = `rwkv-web.session ${crypto.randomUUID()}`;
  const ending = new AbortController();
  const leave = () => ending.abort();
  const outcome = Promise.withResolvers<Session | HeldLock | undefined>();
  let leader: string | undefined;
  let isAdmitted = false;
  let unanswered = 0;
  let unansweredByPage = 0;

  function ping() {
    channel.post({ type: "ping", follower, leader });
  }

  function receive(message: ElectionMessage) {
    if (message.type === "progress" && !isAdmitted) onProgress?.(message.progress);
    const isAnswer = message.type === "pong" && message.follower === follower;
    if (!isAnswer && message.type !== "elected") return;
    unanswered = 0;
    if (message.leader === undefined) return;
    unansweredByPage = 0;
    if (message.leader === leader) return;
    if (leader !== undefined) return leave();
    leader = message.leader;
    ping();
  }

  function heartbeat() {
    if (isAdmitted && !isWaiting()) return;
    unanswered++;
    if (!isAdmitted) unansweredByPage++;
    if (unanswered <= MAX_UNANSWERED_PINGS && unansweredByPage <= MAX_PINGS_FOR_ADMISSION) {
      return ping();
    }
    unanswered = unansweredByPage = 0;
    void stealLock(name);
  }

  // The leader waits for this lock, and so learns that this tab has gone, even if it crashed.
  const presence = await acquire(follower);
  const channel = openElectionChannel(name, receive);
  const port = new BroadcastChannel(follower);
  const timer = setInterval(heartbeat, PING_MILLISECONDS);
  ending.signal.addEventListener("abort", () => {
    clearInterval(timer);
    channel.close();
    port.close();
    presence?.release();
    outcome.resolve(undefined);
  });
  onPage("sleep", leave, ending.signal);

  port.onmessage = () => {
    isAdmitted = true;
    outcome.resolve({ port, leader: leader!, ended: ending.signal, leave });
  };
  void acquire(name, { signal: ending.signal }).then((lock) => {
    // To a follower, the lock means that its leader has gone. Passing it on tells the next one.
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
