// A chat is a tree of messages. Editing or regenerating adds a sibling, so nothing is overwritten.
// These types are also the records in the database: see store/database.ts.
import type { FinishReason } from "rwkv-web";
import { shorten } from "../i18n/format.js";
import { newId } from "../storage/ids.js";

/** The text of a file that is attached to a question. */
export interface Attachment {
  id: string;
  name: string;
  text: string;
  tokens?: number;
}

export interface Message {
  /** Unique within its chat. Imported chats may share ids. */
  id: string;
  parent: string | null;
  role: "user" | "assistant";
  content: string;
  /** Milliseconds since 1970. Always later than the parent's, so sorting puts parents first. */
  created: number;
  documents?: readonly Attachment[];
  /** What the model reasoned before its answer. */
  thought?: string;
  /** Why a reply ended. One without is being written, or was cut off by a closed tab. */
  ending?: FinishReason | "error";
  error?: string;
  /** The assistant and model that wrote a reply, as shown under it. */
  model?: string;
  tokensPerSecond?: number;
  /**
   * In tokens. `cached` is the part of the prompt that a stored state covered. `written`, like
   * `tokensPerSecond`, counts all the `replies` that one request wrote together.
   */
  usage?: { prompt: number; cached: number; written: number; replies?: number };
  /** The system prompt that the model read before it wrote a reply. The chat's may have changed. */
  system?: string;
  /** An id that replies share if they were asked for together, to be compared. */
  group?: string;
  /** The id of the reply that this one is the user's correction of. */
  corrects?: string;
}

/** A reply as it read when the user judged it. Continuing the message later leaves this as it is. */
export type JudgedReply = Pick<Message, "id" | "content" | "thought" | "ending">;

/** The user's preference for one reply over others to the same question. */
export interface Choice {
  /** A pick has its group's id, so that a later pick replaces it. A correction has its reply's. */
  id: string;
  kind: "pick" | "correction";
  /** In milliseconds since 1970. */
  made: number;
  /** The system prompt that the replies were written under. */
  system: string;
  chosen: JudgedReply;
  /** Each of these makes a pair with `chosen`. One that is `leftOut` is not to be learnt from. */
  rejected: readonly (JudgedReply & { leftOut?: boolean })[];
}

/** A chat without its messages. */
export interface ChatHeader {
  id: string;
  title: string;
  system: string;
  /** When the last question was asked, in milliseconds since 1970. */
  updated: number;
  /** The last message of the selected branch. */
  leaf: string | null;
  /** The leaves that were selected earlier, latest first. They restore the choices in a branch. */
  left?: readonly string[];
  /** The path of the site that it belongs to. */
  site?: string;
  /** The id of its assistant. The default assistant's chats have none. */
  assistant?: string;
  /** Oldest first. They are in the header, whose unknown fields every earlier release keeps. */
  choices?: readonly Choice[];
}

export interface Chat extends ChatHeader {
  /** Every branch's messages, oldest first. */
  messages: readonly Message[];
}

const MAX_TITLE_CHARACTERS = 60;
const MAX_EARLIER_LEAVES = 1000;

/** A chat's title from its first message: one line, shortened if need be. */
export function titleFrom(text: string): string {
  return shorten(text, MAX_TITLE_CHARACTERS);
}

export function newMessage(role: Message["role"], content: string, parent?: Message): Message {
  const created = Math.max(Date.now(), (parent?.created ?? 0) + 1);
  return { id: newId(), parent: parent?.id ?? null, role, content, created };
}

/** The messages from the chat's first to the one with this id. */
export function pathTo(chat: Chat, lastId: string | null): Message[] {
  const byId = new Map<string | null, Message>(chat.messages.map((entry) => [entry.id, entry]));
  const path = [];
  let message = byId.get(lastId);
  while (message) {
    path.push(message);
    message = byId.get(message.parent);
  }
  return path.reverse();
}

/** Each message's replies or follow-up questions, by its id. The first questions are under null. */
export function childrenByParent(chat: Chat): Map<string | null, Message[]> {
  return Map.groupBy(chat.messages, (message) => message.parent);
}

/** A message and its siblings, oldest first. */
export function versionsOf(chat: Chat, message: Message): Message[] {
  return chat.messages.filter(({ parent }) => parent === message.parent);
}

/** The changes to a chat's header that select the branch which ends in `leaf`. */
export function selectLeaf(chat: Chat, leaf: string): Pick<ChatHeader, "leaf" | "left"> {
  const earlier = [...(chat.left ?? [])];
  if (chat.leaf !== null) earlier.unshift(chat.leaf);
  return { leaf, left: [...new Set(earlier)].slice(0, MAX_EARLIER_LEAVES) };
}

/** The leaf to show under a message: that of the branch last selected there, or else the newest. */
export function preferredLeaf(chat: Chat, messageId: string): string {
  const subtree = subtreeIds(chat, messageId);
  const selections = [chat.leaf, ...(chat.left ?? [])];
  const lastSelected = selections.find((id) => id !== null && subtree.has(id));
  // That leaf may have gained children since, in this tab or another.
  const candidates = lastSelected ? subtreeIds(chat, lastSelected) : subtree;
  return [...candidates].at(-1)!;
}

/** The ids of a message and of all its descendants, oldest first. */
function subtreeIds(chat: Chat, rootId: string): Set<string> {
  const ids = new Set([rootId]);
  for (const { id, parent } of chat.messages) {
    if (parent !== null && ids.has(parent)) ids.add(id);
  }
  return ids;
}

/** A header with changes. Their `choices` join its own, and replace those with the same ids. */
export function mergeHeader<T extends Partial<ChatHeader>>(
  old: T,
  changes: Partial<ChatHeader>,
): T {
  const merged = { ...old, ...changes };
  if (old.choices && changes.choices) {
    const byId = new Map([...old.choices, ...changes.choices].map((choice) => [choice.id, choice]));
    merged.choices = [...byId.values()].sort((a, b) => a.made - b.made);
  }
  return merged;
}

/** Both lists as one, oldest first. A changed message replaces the old one with its id. */
export function mergeMessages(old: readonly Message[], changed: readonly Message[]): Message[] {
  const byId = new Map([...old, ...changed].map((message) => [message.id, message]));
  return [...byId.values()].sort((a, b) => a.created - b.created);
}
