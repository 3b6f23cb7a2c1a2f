// Writing replies. While they grow, they are rendered once a frame and saved a few times a second.
import { type Signal, signal } from "@preact/signals";
import type { Progress } from "rwkv-web";
import { handleFailure, oncePerFrame } from "../session/generation.js";
import { announceReplies } from "./announcements.js";
import { streamReplies } from "./reply-stream.js";
import { chats, updateChat } from "./store/chats.js";
import { withReplyLocks } from "./store/locks.js";
import type { Message } from "./tree.js";

/** The replies that this tab is writing in one chat. They are versions of each other. */
export interface LiveReplies {
  /** Each reply so far, by its id. It is ahead of the copy in the chat. */
  messages: ReadonlyMap<string, Signal<Message>>;
  /** How many tokens of a long prompt have been read. */
  promptProgress: Signal<Progress | undefined>;
  stop: () => void;
  /** Resolves when they have all ended, and are in the chat. */
  ended: Promise<void>;
}

const SAVE_INTERVAL_MILLISECONDS = 300;

/** By chat id. Replies go on while another chat or view is shown. */
export const liveReplies = signal<ReadonlyMap<string, LiveReplies>>(new Map());

/**
 * Writes replies that have been added to their chat, continuing whatever text each has.
 * Returns them as they ended, or none if another tab is writing them.
 */
export async function writeReplies(
  chatId: string,
  replies: readonly Message[],
): Promise<Message[]> {
  const controller = new AbortController();
  const { promise: ended, resolve: markEnded } = Promise.withResolvers<void>();
  const unfinished = replies.map((reply) => {
    return { ...reply, ending: undefined, error: undefined, usage: undefined };
  });
  const live: LiveReplies = {
    messages: new Map(unfinished.map((reply) => [reply.id, signal<Message>(reply)])),
    promptProgress: signal(),
    stop: () => controller.abort(),
    ended,
  };
  liveReplies.value = new Map(liveReplies.value).set(chatId, live);

  let written: Message[] = [];
  await withReplyLocks(chatId, [...live.messages.keys()], async () => {
    written = await streamAndSave(chatId, live, controller.signal);
    announceReplies(written);
  });

  const remaining = new Map(liveReplies.value);
  remaining.delete(chatId);
  liveReplies.value = remaining;
  markEnded();
  return written;
}

/** Shows and saves the replies as they grow, and returns them with their endings. Never rejects. */
async function streamAndSave(chatId: string, live: LiveReplies, signal: AbortSignal) {
  const latest = new Map([...live.messages].map(([id, message]) => [id, message.value]));
  const saved = new WeakSet<Message>();

  async function save() {
    const changed = [...latest.values()].filter((reply) => !saved.has(reply));
    for (const reply of changed) saved.add(reply);
    if (changed.length > 0) await updateChat(chatId, {}, changed);
  }
  const render = oncePerFrame(() => show(live, [...latest.values()]));
  function update(replies: readonly Message[]) {
    for (const reply of replies) latest.set(reply.id, reply);
    render();
  }
  function onProgress(progress: Progress) {
    live.promptProgress.value = progress;
  }

  async function write(replies: readonly Message[]) {
    try {
      for await (const longer of streamReplies(chatId, replies, { signal, onProgress })) {
        update(longer);
      }
    } catch (error) {
      const failure: Partial<Message> = signal.aborted
        ? { ending: "abort" }
        : { ending: "error", error: handleFailure(error) };
      const unfinished = replies.map(({ id }) => latest.get(id)!).filter(({ ending }) => !ending);
      update(unfinished.map((reply) => ({ ...reply, ...failure })));
    }
  }

  const saveTimer = setInterval(save, SAVE_INTERVAL_MILLISECONDS);
  addEventListener("pagehide", save);
  const stopWatchingForDeletion = chats.subscribe((all) => {
    if (!all.has(chatId)) live.stop();
  });
  // Replies with the same text, as new ones are, share a request. All requests share a batch.
  const byText = Map.groupBy(latest.values(), (reply) =>
    JSON.stringify([reply.thought, reply.content]),
  );
  await Promise.all([...byText.values()].map(write));
  clearInterval(saveTimer);
  removeEventListener("pagehide", save);
  stopWatchingForDeletion();
  await save();
  return [...latest.values()];
}

/** Renders the replies so far. The last to end does not show as ended until the chat is free. */
function show(live: LiveReplies, replies: readonly Message[]): void {
  const haveAllEnded = replies.every(({ ending }) => ending);
  for (const reply of replies) {
    const shown = live.messages.get(reply.id)!;
    shown.value = haveAllEnded ? { ...reply, ending: shown.value.ending } : reply;
  }
}
