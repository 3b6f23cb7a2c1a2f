// What to learn from: files, chats from the list, or the built-in sample.
import type { Examples } from "rwkv-web";
import { documentTurn } from "../chat/prompt.js";
import { type Chat, type Message, pathTo } from "../chat/tree.js";

interface RowMessage {
  role: "system" | "user" | "assistant";
  content: string;
  reasoning_content?: string;
  /** 0 marks a reply that the model reads but does not learn. */
  weight?: 0;
}

interface Row {
  messages: RowMessage[];
}

/** A file is held as its bytes, so that it can be stored and may change on disk. */
interface HeldFile {
  name: string;
  bytes: ArrayBuffer;
}

/** The chosen examples. This is stored, so a change of shape needs a migration. */
export type Dataset =
  | ({ kind: "file" } & HeldFile)
  | { kind: "files"; name: string; files: HeldFile[] }
  | { kind: "chats" | "sample"; rows: Row[] };

/** Reads the files. One is a dataset by itself, unless it came as the content of a folder. */
export async function datasetOfFiles(files: readonly File[], folder?: string): Promise<Dataset> {
  const held: HeldFile[] = [];
  for (const file of files) held.push({ name: file.name, bytes: await file.arrayBuffer() });
  const first = held[0]!;
  if (held.length === 1 && folder === undefined) return { kind: "file", ...first };
  return { kind: "files", name: folder ?? withoutEnding(first.name), files: held };
}

/** The dataset as the engine's option `examples`. */
export function examplesOf(dataset: Dataset): Examples {
  const toFile = ({ name, bytes }: HeldFile) => new File([bytes], name);
  if (dataset.kind === "file") return toFile(dataset);
  if (dataset.kind === "files") return dataset.files.map(toFile);
  return dataset.rows;
}

/** A short name for what is tuned on this dataset. */
export function shortName(dataset: Dataset): string {
  if (dataset.kind === "file") return withoutEnding(dataset.name);
  return dataset.kind === "files" ? dataset.name : dataset.kind;
}

/** The dataset's first question, if the page can see into it. */
export function firstQuestion(dataset: Dataset): string | undefined {
  if (!("rows" in dataset)) return undefined;
  return dataset.rows[0]?.messages.find(({ role }) => role === "user")?.content;
}

/** A chat's branch on show, up to its last reply. Undefined if it has no reply. */
export function rowOfChat(chat: Chat): Row | undefined {
  const branch = pathTo(chat, chat.leaf).filter(({ content }) => content.trim());
  const lastReply = branch.findLastIndex(({ role }) => role === "assistant");
  if (lastReply < 0) return undefined;
  const messages = branch.slice(0, lastReply + 1).flatMap(toRowMessages);
  if (chat.system.trim()) messages.unshift({ role: "system", content: chat.system });
  return { messages };
}

/** The messages that the chat view sends to the model for one of its own. */
function toRowMessages({ role, content, documents, thought, ending }: Message): RowMessage[] {
  const message: RowMessage = { role, content };
  if (thought) message.reasoning_content = thought;
  // A reply that was cut short would teach the model to end there.
  if (ending !== undefined && ending !== "stop") message.weight = 0;
  if (!documents?.length) return [message];
  const [attached, acknowledged] = documentTurn(documents);
  return [attached, { ...acknowledged, weight: 0 }, message];
}

function withoutEnding(name: string): string {
  return name.replace(/\.\w+$/, "");
}
