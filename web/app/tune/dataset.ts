// The training data of the Tune view: files, the user's own chats or choices, or the built-in sample.
import type { ChatMessage, Examples, PairMessage } from "rwkv-web";
import { documentTurn } from "../chat/prompt.js";
import { type Chat, type Message, pathTo } from "../chat/tree.js";

interface RowMessage {
  role: "system" | "user" | "assistant";
  content: string;
  reasoning_content?: string;
  /** 0 marks a reply that the model reads but does not learn. */
  weight?: 0;
}

/** One training example, in the form of a line of a chat dataset's JSONL. */
interface Row {
  messages: RowMessage[];
}

/** One of the user's choices, in the form of a line of TRL's preference data. */
export interface ChoiceRow {
  prompt: ChatMessage[];
  chosen: [PairMessage];
  rejected: [PairMessage];
}

/** A copy of a file's bytes. Unlike a `File`, it stays readable when the original changes. */
interface FileCopy {
  name: string;
  bytes: ArrayBuffer;
}

/** The chosen examples. This is stored, so a change of shape needs a migration. */
export type Dataset =
  | ({ kind: "file" } & FileCopy)
  | { kind: "files"; name: string; files: FileCopy[] }
  | { kind: "chats" | "sample"; rows: Row[] }
  | { kind: "choices"; rows: ChoiceRow[] };

/**
 * Reads the files into a dataset. A single file has the kind "file".
 * @param folder the name of the folder that the user chose, if any. The kind is then "files".
 */
export async function datasetOfFiles(files: readonly File[], folder?: string): Promise<Dataset> {
  const copies: FileCopy[] = [];
  for (const file of files) copies.push({ name: file.name, bytes: await file.arrayBuffer() });
  const first = copies[0]!;
  if (copies.length === 1 && folder === undefined) return { kind: "file", ...first };
  return { kind: "files", name: folder ?? withoutExtension(first.name), files: copies };
}

/** The dataset as the engine's option `examples`. */
export function examplesOf(dataset: Dataset): Examples {
  const toFile = ({ name, bytes }: FileCopy) => new File([bytes], name);
  if (dataset.kind === "file") return toFile(dataset);
  if (dataset.kind === "files") return dataset.files.map(toFile);
  return dataset.rows;
}

/** Whether there is anything to read. All of the user's choices may have been left out. */
export function hasExamples(dataset: Dataset | undefined): dataset is Dataset {
  return dataset !== undefined && (!("rows" in dataset) || dataset.rows.length > 0);
}

/** The dataset's name, from which the tuned file and its assistant get theirs. */
export function shortName(dataset: Dataset): string {
  if (dataset.kind === "file") return withoutExtension(dataset.name);
  return dataset.kind === "files" ? dataset.name : dataset.kind;
}

/** The first example's question. Undefined for files, which only the engine parses. */
export function firstQuestion(dataset: Dataset): string | undefined {
  if (!("rows" in dataset)) return undefined;
  if (dataset.kind === "choices") return dataset.rows[0] && questionOf(dataset.rows[0].prompt);
  return dataset.rows[0]?.messages.find(({ role }) => role === "user")?.content;
}

/** The question that a pair's two replies answer. */
export function questionOf(prompt: readonly ChatMessage[]): string {
  return String(prompt.findLast(({ role }) => role === "user")?.content ?? "");
}

/** A chat as one example: its selected branch, up to the last reply. Undefined if it has none. */
export function rowOfChat(chat: Chat): Row | undefined {
  const branch = pathTo(chat, chat.leaf).filter(({ content }) => content.trim());
  const lastReply = branch.findLastIndex(({ role }) => role === "assistant");
  if (lastReply < 0) return undefined;
  const messages = branch.slice(0, lastReply + 1).flatMap(toRowMessages);
  if (chat.system.trim()) messages.unshift({ role: "system", content: chat.system });
  return { messages };
}

/** One message of a chat as the model reads it. Attached documents make a turn before it. */
function toRowMessages({ role, content, documents, thought, ending }: Message): RowMessage[] {
  const message: RowMessage = { role, content };
  if (thought) message.reasoning_content = thought;
  // A reply that was cut short would teach the model to end there.
  if (ending !== undefined && ending !== "stop") message.weight = 0;
  if (!documents?.length) return [message];
  const [documentsMessage, fixedReply] = documentTurn(documents);
  return [documentsMessage, { ...fixedReply, weight: 0 }, message];
}

function withoutExtension(name: string): string {
  return name.replace(/\.\w+$/, "");
}
