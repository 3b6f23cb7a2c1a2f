// Chats as files: JSON with every branch, which can be imported, and Markdown for reading.
import { t } from "../strings.js";
import { newId } from "../../storage/ids.js";
import { type Attachment, type Chat, type Message, pathTo, titleFrom } from "../tree.js";

const FORMAT = "rwkv-web-chats";
const VERSION = 1;
const ENDINGS = ["stop", "length", "abort", "error"] as const;
const LATEST_DATE = 8e15;

export function toJson(chats: readonly Chat[]): string {
  const written = chats.map((chat) => ({ ...chat, left: undefined, site: undefined }));
  return JSON.stringify({ format: FORMAT, version: VERSION, chats: written }, null, 2) + "\n";
}

export async function isChatExport(file: File): Promise<boolean> {
  return /\.json$/i.test(file.name) && (await file.slice(0, 200).text()).includes(`"${FORMAT}"`);
}

export function toMarkdown(chat: Chat): string {
  const parts = [`# ${chat.title}`];
  if (chat.system) parts.push(`## ${t.systemPrompt}`, chat.system);
  for (const { role, content, thought, documents = [] } of pathTo(chat, chat.leaf)) {
    parts.push(`## ${t[role]}`, ...documents.map(({ name }) => `*${name}*`));
    if (thought) parts.push(thought.replace(/^/gm, "> "));
    parts.push(content);
  }
  return parts.join("\n\n") + "\n";
}

/** Reads an export, or one conversation in OpenAI's shape. Throws an `Error` for the user. */
export function fromJson(text: string): Chat[] {
  let data;
  try {
    data = JSON.parse(text);
  } catch {
    throw new Error(t.notJson);
  }
  if (data?.format === FORMAT) {
    if (data.version !== VERSION) throw new Error(t.otherVersion);
    return listOf(data.chats).map((chat) => readChat(chat));
  }
  const messages = Array.isArray(data) ? data : data?.messages;
  if (!Array.isArray(messages) || !messages.length) throw new Error(t.notChats);
  return [readConversation(listOf(messages))];
}

type Fields = Record<string, unknown>;

function readConversation(entries: Fields[]): Chat {
  const hasSystem = ["system", "developer"].includes(entries[0]?.role as string);
  const system = hasSystem ? textOf(entries.shift()!.content) : "";
  if (system === undefined) throw new Error(t.badMessage(1));
  const messages = entries.map(({ role, content, reasoning_content: thought }, index) => {
    const parent = index ? String(index - 1) : null;
    return { id: String(index), parent, role, content: textOf(content), thought, ending: "stop" };
  });
  return readChat({ system, messages }, hasSystem ? 2 : 1);
}

/** A text, or OpenAI's list of parts if they are all text. */
function textOf(content: unknown): string | undefined {
  if (!Array.isArray(content)) return optionalText(content);
  const texts = listOf(content).map(({ type, text }) => type === "text" && optionalText(text));
  return texts.every((text) => typeof text === "string") ? texts.join("") : undefined;
}

/** `first` is the number that the file gives the first message. */
function readChat(fields: Fields, first = 1): Chat {
  const byId = new Map<unknown, Message>();
  let latest = 0;
  for (const [index, entry] of listOf(fields.messages).entries()) {
    const message = readMessage(entry, latest);
    // A parent comes before its children, which rules out cycles.
    if (
      !message ||
      byId.has(message.id) ||
      (message.parent !== null && !byId.has(message.parent))
    ) {
      throw new Error(t.badMessage(index + first));
    }
    byId.set(message.id, message);
    latest = message.created;
  }
  const messages = [...byId.values()];
  return {
    id: typeof fields.id === "string" && /^\w{1,64}$/.test(fields.id) ? fields.id : newId(),
    title: optionalText(fields.title) || titleFrom(messages[0]?.content ?? "") || t.newChat,
    system: optionalText(fields.system) ?? "",
    assistant: optionalText(fields.assistant),
    updated: optionalNumber(fields.updated) ?? Date.now(),
    leaf: (byId.get(fields.leaf) ?? messages.at(-1))?.id ?? null,
    messages,
  };
}

function readMessage(fields: Fields, after: number): Message | undefined {
  const { id, parent, role, content } = fields;
  if (typeof id !== "string" || typeof content !== "string") return;
  if (parent !== null && typeof parent !== "string") return;
  if (role !== "user" && role !== "assistant") return;
  const ending = ENDINGS.find((known) => known === fields.ending);
  if (fields.ending != null && !ending) return;
  const documents =
    fields.documents == null ? undefined : listOf(fields.documents).map(readDocument);
  if (documents && !documents.every((each) => !!each)) return;
  return {
    id,
    parent,
    role,
    content,
    created: Math.max(optionalNumber(fields.created) ?? 0, after + 1),
    documents,
    thought: optionalText(fields.thought),
    ending,
    error: optionalText(fields.error),
    model: optionalText(fields.model),
    tokensPerSecond: optionalNumber(fields.tokensPerSecond),
  };
}

function readDocument({ id, name, text, tokens }: Fields): Attachment | undefined {
  if (typeof id !== "string" || typeof name !== "string" || typeof text !== "string") return;
  return { id, name, text, tokens: optionalNumber(tokens) };
}

function listOf(value: unknown): Fields[] {
  if (!Array.isArray(value)) throw new Error(t.notChats);
  return value.map(Object);
}

function optionalText(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

function optionalNumber(value: unknown): number | undefined {
  return typeof value === "number" && value >= 0 && value < LATEST_DATE ? value : undefined;
}
