// The broadcast channel on which the tabs that want one model find its leader. It has the same name
// as the Web Lock that the leader holds.
import type { Progress } from "../rwkv-web.js";

export type ElectionMessage =
  /** From a follower: is anyone there? Once it names the `leader`, it also asks for a session. */
  | { type: "ping"; follower: string; leader?: string }
  /** Only the page's own thread names the `leader`, since only it knows whether it has the lock. */
  | { type: "pong"; follower: string; leader?: string }
  /** A tab has taken the lock, so any earlier leader is gone. */
  | { type: "elected"; leader: string }
  /** Of the leader's load. */
  | { type: "progress"; progress: Progress };

export interface ElectionChannel {
  post(message: ElectionMessage): void;
  close(): void;
}

export function openElectionChannel(
  name: string,
  receive: (message: ElectionMessage) => void,
): ElectionChannel {
  const channel = new BroadcastChannel(name);
  let isOpen = true;
  // Chromium delivers broadcasts even to a frozen page, which must not seem awake. Messages on a
  // port wait until it wakes and, unlike timers, are not throttled in the background.
  const { port1: entrance, port2: exit } = new MessageChannel();
  channel.onmessage = ({ data }) => entrance.postMessage(data);
  exit.onmessage = ({ data }: MessageEvent<ElectionMessage>) => {
    if (isOpen) receive(data);
  };
  return {
    post(message) {
      if (isOpen) channel.postMessage(message);
    },
    close() {
      isOpen = false;
      channel.close();
      exit.close();
    },
  };
}

/** Whether this is a ping that the leader with this id should answer. */
export function isPingFor(
  leader: string | undefined,
  message: ElectionMessage,
): message is Extract<ElectionMessage, { type: "ping" }> {
  return message.type === "ping" && (message.leader === undefined || message.leader === leader);
}

/**
 * Answers pings from the leader's worker, until the result is called. The page's own thread answers
 * too. Either may be busy for long, but both are silent only if the tab is frozen.
 */
export function answerPings(name: string, leader: string | undefined): () => void {
  const channel = openElectionChannel(name, (message) => {
    if (isPingFor(leader, message)) channel.post({ type: "pong", follower: message.follower });
  });
  return channel.close;
}
