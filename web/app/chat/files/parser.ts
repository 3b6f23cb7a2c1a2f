// Reading chats from a file, whose every field is checked, and telling whether they are new.
import { newId } from "../../storage/ids.js";
import { oneOf, text as parseText } from "../../storage/preference.js";
import { t } from "../strings.js";
import {
  type Attachment,
  type Chat,
  type Choice,
  type JudgedReply,
  type Message,
  titleFrom,
} from "../tree.js";
import { FORMAT, VERSIONS } from "./formats.js";

/** A little under the largest time that a `Date` can hold. */
const MAX_NUMBER = 8e15;
/** A chat's id goes into the address. */
const CHAT_ID = /^\w{1,64}$/;

const parseRole = oneOf(["user", "assistant"]);
const parseEnding = oneOf(["stop", "length", "abort", "error"]);
const parseChoiceKind = oneOf(["pick", "correction"]);

/** An object from a file, whose fields have not been checked. */
type Fields = Record<string, unknown>;

/** The chats in an export, or one chat from OpenAI's messages. Throws an `Error` for the user. */
export function fromJson(json: string): Chat[] {
  let data;
  try {
    data = JSON.parse(json);
  } catch {
    throw new Error(t.notJson);
  }
  if (data?.format === FORMAT) {
    if (!Object.values(VERSIONS).includes(data.version)) throw new Error(t.otherVersion);
    return objectsIn(data.chats).map((fields) => parseChat(fields));
  }
  const messages = objectsIn(Array.isArray(data) ? data : data?.messages);
  if (messages.length === 0) throw new Error(t.notChats);
  return [parseOpenAiMessages(messages)];
}

/**
 * Whether `chat` has all that `imported` has: its system prompt, and each message and choice.
 * The chats' own ids are not compared, since importing a second version of a chat gives it a new id.
 */
export function containsChat(chat: Chat, imported: Chat): boolean {
  const byId = new Map(chat.messages.map((message) => [message.id, message]));
  const hasMessage = (message: Message) => {
    const own = byId.get(message.id);
    return own !== undefined && contentsOf(own) === contentsOf(message);
  };
  const ownChoices = new Set(chat.choices?.map(contentsOfChoice));
  const hasChoice = (choice: Choice) => ownChoices.has(contentsOfChoice(choice));
  const { system, messages, choices = [] } = imported;
  return chat.system === system && messages.every(hasMessage) && choices.every(hasChoice);
}

/** What a choice would teach, without when it was made. */
function contentsOfChoice({ id, system, chosen, rejected }: Choice): string {
  const replies = [chosen, ...rejected].map(({ content, thought }) => [content, thought]);
  const leftOut = rejected.map((reply) => Boolean(reply.leftOut));
  return JSON.stringify([id, system, replies, leftOut]);
}

/** What a message says, without when and how fast it was written. */
function contentsOf({ parent, role, content, thought, documents = [] }: Message): string {
  const files = documents.map(({ name, text }) => [name, text]);
  return JSON.stringify([parent, role, content, thought, files]);
}

function parseOpenAiMessages(entries: Fields[]): Chat {
  const [first, ...rest] = entries;
  const hasSystem = first?.role === "system" || first?.role === "developer";
  const system = hasSystem ? parseContent(first.content) : "";
  if (system === undefined) throw new Error(t.badMessage(1));

  const messages = (hasSystem ? rest : entries).map((entry, index) => ({
    id: String(index),
    parent: index === 0 ? null : String(index - 1),
    role: entry.role,
    content: parseContent(entry.content),
    thought: entry.reasoning_content,
    ending: "stop",
  }));
  return parseChat({ system, messages }, hasSystem ? 2 : 1);
}

/** OpenAI's `content`: a string, or a list of parts, which must all be text. */
function parseContent(content: unknown): string | undefined {
  if (!Array.isArray(content)) return parseText(content);
  const parts = objectsIn(content);
  const allText = parts.every((part) => part.type === "text" && typeof part.text === "string");
  return allText ? parts.map((part) => part.text).join("") : undefined;
}

/** `firstNumber` is the first message's position in the file, for an error to name. */
function parseChat(fields: Fields, firstNumber = 1): Chat {
  const messages = parseMessages(fields.messages, firstNumber);
  const ids = new Set<unknown>(messages.map(({ id }) => id));
  const isMessageId = (id: unknown): id is string => ids.has(id);
  const id = parseText(fields.id);
  return {
    id: id !== undefined && CHAT_ID.test(id) ? id : newId(),
    title: parseText(fields.title) || titleFrom(messages[0]?.content ?? "") || t.newChat,
    system: parseText(fields.system) ?? "",
    assistant: parseText(fields.assistant),
    updated: parseNumber(fields.updated) ?? Date.now(),
    leaf: isMessageId(fields.leaf) ? fields.leaf : (messages.at(-1)?.id ?? null),
    left: Array.isArray(fields.left) ? fields.left.filter(isMessageId) : undefined,
    messages,
    choices: fields.choices == null ? undefined : parseChoices(fields.choices, messages),
  };
}

function parseChoices(list: unknown, messages: readonly Message[]): Choice[] {
  const replies = messages.filter(({ role }) => role === "assistant");
  const parentOf = new Map(replies.map(({ id, parent }) => [id, parent]));
  const earlierIds = new Set<string>();

  /** Whether a choice is among replies of this chat that answer one question. */
  function isAmongVersions({ chosen, rejected }: Choice): boolean {
    const parent = parentOf.get(chosen.id);
    return parent !== undefined && rejected.every(({ id }) => parentOf.get(id) === parent);
  }

  return objectsIn(list).map((fields, index) => {
    const choice = parseChoice(fields);
    if (!choice || !isAmongVersions(choice) || earlierIds.has(choice.id)) {
      throw new Error(t.badChoice(index + 1));
    }
    earlierIds.add(choice.id);
    return choice;
  });
}

/** Undefined if a field is wrong. */
function parseChoice(fields: Fields): Choice | undefined {
  const { id, system } = fields;
  const kind = parseChoiceKind(fields.kind);
  const chosen = parseJudgedReply(Object(fields.chosen));
  if (!kind || !chosen || typeof id !== "string" || typeof system !== "string") return undefined;
  if (!Array.isArray(fields.rejected)) return undefined;

  const rejected = [];
  for (const entry of objectsIn(fields.rejected)) {
    const reply = parseJudgedReply(entry);
    const leftOut = entry.leftOut ?? undefined;
    if (!reply || (leftOut !== undefined && typeof leftOut !== "boolean")) return undefined;
    rejected.push({ ...reply, leftOut });
  }
  return { id, kind, made: parseNumber(fields.made) ?? 0, system, chosen, rejected };
}

/** The fields that a message shares with a reply in a choice. Undefined if one is wrong. */
function parseJudgedReply(fields: Fields): JudgedReply | undefined {
  const { id, content } = fields;
  const ending = parseEnding(fields.ending);
  if (typeof id !== "string" || typeof content !== "string") return undefined;
  if (fields.ending != null && !ending) return undefined;
  return { id, content, thought: parseText(fields.thought), ending };
}

function parseMessages(list: unknown, firstNumber: number): Message[] {
  const messages: Message[] = [];
  const earlierIds = new Set<string>();
  for (const [index, fields] of objectsIn(list).entries()) {
    const message = parseMessage(fields, messages.at(-1)?.created ?? 0);
    // A parent must come before its children, which rules out cycles.
    const hasKnownParent = message && (message.parent === null || earlierIds.has(message.parent));
    if (!hasKnownParent || earlierIds.has(message.id)) {
      throw new Error(t.badMessage(firstNumber + index));
    }
    messages.push(message);
    earlierIds.add(message.id);
  }
  return messages;
}

/** Undefined if a field is wrong. The message is dated after `previousTime`, to keep the order. */
function parseMessage(fields: Fields, previousTime: number): Message | undefined {
  const { parent } = fields;
  const role = parseRole(fields.role);
  const text = parseJudgedReply(fields);
  if (!role || !text) return undefined;
  if (parent !== null && typeof parent !== "string") return undefined;

  let documents: Attachment[] | undefined;
  if (fields.documents != null) {
    const parsed = objectsIn(fields.documents).map(parseDocument);
    if (!parsed.every((document) => document !== undefined)) return undefined;
    documents = parsed;
  }

  const { id, content, thought, ending } = text;
  return {
    id,
    parent,
    role,
    content,
    created: Math.max(parseNumber(fields.created) ?? 0, previousTime + 1),
    documents,
    thought,
    ending,
    error: parseText(fields.error),
    model: parseText(fields.model),
    tokensPerSecond: parseNumber(fields.tokensPerSecond),
    system: parseText(fields.system),
    group: parseText(fields.group),
    corrects: parseText(fields.corrects),
  };
}

function parseDocument({ id, name, text, tokens }: Fields): Attachment | undefined {
  if (typeof id !== "string" || typeof name !== "string" || typeof text !== "string") {
    return undefined;
  }
  return { id, name, text, tokens: parseNumber(tokens) };
}

function parseNumber(value: unknown): number | undefined {
  return typeof value === "number" && value >= 0 && value < MAX_NUMBER ? value : undefined;
}

/** A list's entries. One that is no object becomes an object without the expected fields. */
function objectsIn(list: unknown): Fields[] {
  if (!Array.isArray(list)) throw new Error(t.notChats);
  return list.map((entry) => Object(entry));
}
