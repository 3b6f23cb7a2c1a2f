// What the chat has a screen reader say.
import { signal } from "@preact/signals";
import { t } from "./strings.js";
import type { Message } from "./tree.js";

/** The latest announcement. Its number makes a repeated text a new one. */
export const announcement = signal({ number: 0, text: "" });

export function announce(text: string): void {
  announcement.value = { number: announcement.value.number + 1, text };
}

/** Says a reply once, whole, and not token by token. Of several, it says only that they are there. */
export function announceReplies(replies: readonly Message[]): void {
  const error = replies.find((reply) => reply.error)?.error;
  if (error) announce(error);
  else if (replies.length > 1) announce(t.repliesReady(replies.length));
  else announce(replies[0]!.content);
}
