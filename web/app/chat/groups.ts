// Groups of replies: those that were asked for together, and are shown side by side.
import { signal } from "@preact/signals";
import { newId } from "../storage/ids.js";
import { oneOf, preference } from "../storage/preference.js";
import { pickedId } from "./choices.js";
import { type Chat, type Message, newMessage, versionsOf } from "./tree.js";

export const REPLY_COUNTS = [1, 2, 3, 4];
/** How many replies each question gets. */
export const replyCount = preference("reply-count", 1, oneOf(REPLY_COUNTS));

/** Whether the user has opened or closed a comparison in this tab, by chat and group. */
const openedByHand = signal<ReadonlyMap<string, boolean>>(new Map());

/** Empty replies to a question. Two or more are a group. */
export function newReplies(question: Message | undefined, count: number): Message[] {
  const group = count > 1 ? newId() : undefined;
  const { created } = newMessage("assistant", "", question);
  // Versions are sorted by their times, so no two may have the same.
  return Array.from({ length: count }, (_, index) => {
    return { ...newMessage("assistant", "", question), created: created + index, group };
  });
}

/** The replies of a reply's group, itself included, oldest first. Empty if it is in none. */
export function groupOf(chat: Chat, reply: Message): Message[] {
  if (reply.group === undefined) return [];
  return versionsOf(chat, reply).filter(({ group }) => group === reply.group);
}

/** Whether the chat stands at this group: none is picked or answered, and no version came later. */
export function awaitsPick(chat: Chat, reply: Message): boolean {
  const ids = new Set<string | null>(groupOf(chat, reply).map(({ id }) => id));
  const newestVersion = versionsOf(chat, reply).at(-1)!;
  if (!ids.has(newestVersion.id) || pickedId(chat, reply.group!) !== undefined) return false;
  return !chat.messages.some(({ parent }) => ids.has(parent));
}

/** Whether a reply is shown with the rest of its group, and not alone. */
export function isCompared(chat: Chat, reply: Message): boolean {
  if (reply.group === undefined) return false;
  return openedByHand.value.get(`${chat.id}.${reply.group}`) ?? awaitsPick(chat, reply);
}

/** Opens or closes the comparison of a reply's group. */
export function setCompared(chatId: string, { group }: Message, isOpen: boolean): void {
  if (group === undefined) return;
  openedByHand.value = new Map(openedByHand.value).set(`${chatId}.${group}`, isOpen);
}

/** Closes the comparisons that were opened again, as the chat moves on from them. */
export function closeComparisons(): void {
  openedByHand.value = new Map([...openedByHand.value].filter(([, isOpen]) => !isOpen));
}
