// A chat is a tree: editing or regenerating adds a sibling, and nothing is overwritten.
import type { FinishReason } from "rwkv-web";
import { newId } from "../storage/ids.js";

/** The text of a file that comes with a question. */
export interface Attachment {
  id: string;
  name: string;
  text: string;
  tokens?: number;
}

export interface Message {
  id: string;
  parent: string | null;
  role: "user" | "assistant";
  content: string;
  /** Milliseconds since 1970. Later than the parent's, and so the order of the messages. */
  created: number;
  documents?: readonly Attachment[];
  thought?: string;
  /** A reply without one is being written, or was cut off by a closed tab. */
  ending?: FinishReason | "error";
  error?: string;
  model?: string;
  tokensPerSecond?: number;
  usage?: { prompt: number; cached: number; written: number };
}

export interface ChatHeader {
  id: string;
  title: string;
  system: string;
  updated: number;
  /** The last message of the branch on show. */
  leaf: string | null;
  /** The path of its site. One from the first release has none, and shows in every site. */
  site?: string;
  /** Without one, it is the default assistant's. */
  assistant?: string;
  /** The branches that were on show before it, latest first. */
  left?: readonly string[];
}

export interface Chat extends ChatHeader {
  messages: readonly Message[];
}

const TITLE_CHARACTERS = 60;
const MOST_LEFT = 1000;

export function titleFrom(text: string): string {
  const characters = [...text.trim().slice(0, 1000).replace(/\s+/g, " ")];
  const title = characters.slice(0, TITLE_CHARACTERS).join("");
  return characters.length > TITLE_CHARACTERS ? `${title}…` : title;
}

export function newMessage(role: Message["role"], content: string, parent?: Message): Message {
  const created = Math.max(Date.now(), (parent?.created ?? 0) + 1);
  return { id: newId(), parent: parent?.id ?? null, role, content, created };
}

/** The messages from the first to this one. */
export function pathTo(chat: Chat, last: string | null): Message[] {
  const byId = new Map<string | null, Message>(chat.messages.map((entry) => [entry.id, entry]));
  const path = [];
  for (let message = byId.get(last); message; message = byId.get(message.parent)) {
    path.push(message);
  }
  return path.reverse();
}

export function childrenByParent(chat: Chat): Map<string | null, Message[]> {
  return Map.groupBy(chat.messages, (message) => message.parent);
}

/** What changes when another branch goes on show. */
export function turnTo({ leaf: old, left = [] }: Chat, leaf: string): Partial<ChatHeader> {
  return { leaf, left: [...new Set(old === null ? left : [old, ...left])].slice(0, MOST_LEFT) };
}

/** The end of the branch through this message that was last on show, or else of the newest. */
export function lastShownUnder(chat: Chat, id: string): string {
  const branch = branchFrom(chat, id);
  const shown = [chat.leaf, ...(chat.left ?? [])].find((leaf) => branch.has(leaf));
  return [...(shown ? branchFrom(chat, shown) : branch)].at(-1)!;
}

/** This message and all under it, oldest first. */
function branchFrom(chat: Chat, id: string): Set<string | null> {
  const branch = new Set<string | null>([id]);
  for (const message of chat.messages) {
    if (branch.has(message.parent)) branch.add(message.id);
  }
  return branch;
}

/** Adds messages, or replaces those that have their ids. */
export function withMessages(old: readonly Message[], changed: readonly Message[]): Message[] {
  const byId = new Map([...old, ...changed].map((message) => [message.id, message]));
  return [...byId.values()].sort((a, b) => a.created - b.created);
}
