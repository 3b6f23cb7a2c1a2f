// The broadcast channel on which the tabs that want one model find its host. It has the same name
// as the Web Lock that the host holds.
import type { Progress } from "../rwkv-web.js";

export type LobbyMessage =
  /** From a guest: is anyone there? Once it names the `host`, it also asks for a session. */
  | { type: "ping"; guest: string; host?: string }
  /** Only the page's own thread names the `host`, since only it knows whether it has the lock. */
  | { type: "pong"; guest: string; host?: string }
  /** A tab has taken the lock, so any earlier host is gone. */
  | { type: "elected"; host: string }
  /** Of the host's load. */
  | { type: "progress"; progress: Progress };

export interface Lobby {
  post(message: LobbyMessage): void;
  close(): void;
}

export function enterLobby(name: string, receive: (message: LobbyMessage) => void): Lobby {
  const channel = new BroadcastChannel(name);
  let isOpen = true;
  // Chromium delivers broadcasts even to a frozen page, which must not seem awake. Messages on a
  // port wait until it wakes and, unlike timers, are not throttled in the background.
  const { port1: entrance, port2: exit } = new MessageChannel();
  channel.onmessage = ({ data }) => entrance.postMessage(data);
  exit.onmessage = ({ data }: MessageEvent<LobbyMessage>) => {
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

/** Whether this is a ping that the host with this id should answer. */
export function isPingFor(
  host: string | undefined,
  message: LobbyMessage,
): message is Extract<LobbyMessage, { type: "ping" }> {
  return message.type === "ping" && (message.host === undefined || message.host === host);
}

/**
 * Answers pings from the host's worker, until the result is called. The page's own thread answers
 * too. Either may be busy for long, but both are silent only if the tab is frozen.
 */
export function answerPings(name: string, host: string | undefined): () => void {
  const lobby = enterLobby(name, (message) => {
    if (isPingFor(host, message)) lobby.post({ type: "pong", guest: message.guest });
  });
  return lobby.close;
}
