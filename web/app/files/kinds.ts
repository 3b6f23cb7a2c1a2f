// What a dropped or picked file is. Its content decides, and its name only where nothing else has
// such a name, so that a damaged `model.pth` is still reported as a damaged model.
import { HUGGING_FACE_NAME, WEIGHTS_NAME } from "../../downloads/index.js";
import { FACTS } from "../session/facts.js";
import { readText } from "../ui/files.js";

/**
 * "weights" is a model, an adapter or a state, which the engine tells apart. "other" is a document
 * in a chat, and a dataset on Tune.
 */
export type FileKind = "weights" | "vocabulary" | "chats" | "assistant" | "other";

/** The field `format` of each of the page's exports. */
export const EXPORT_FORMATS = { chats: "rwkv-web-chats", assistant: "rwkv-web-assistant" } as const;

const SAMPLE_BYTES = 4096;
/** Larger JSON is not parsed to find out whether it is one conversation. No chat is that long. */
const MAX_CONVERSATION_BYTES = 32 * 2 ** 20;
/** Endings of weights that datasets and source code have too. */
const AMBIGUOUS_NAME = /\.(bin|st|pt|state)$/i;
/** PyTorch's files are ZIP archives, and so are these. */
const ARCHIVE_NAME = /\.(zip|docx|xlsx|pptx|od[tsp]|epub)$/i;
const BYTE_ORDER_MARK = /^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)/;

const WEIGHTS_START = anyOf(FACTS.fileSignatures.weights);
const VOCABULARY_START = anyOf(FACTS.fileSignatures.vocabulary);

/** A file's kind. One that cannot be read is judged by its name, and fails where it is used. */
export async function kindOf(file: File): Promise<FileKind> {
  const { name } = file;
  const isAmbiguous = AMBIGUOUS_NAME.test(name) && !HUGGING_FACE_NAME.test(name);
  if (WEIGHTS_NAME.test(name) && !isAmbiguous) return "weights";
  if (name.toLowerCase() === "tokenizer.json") return "vocabulary";
  if (ARCHIVE_NAME.test(name)) return "other";
  return kindByContent(file).catch(() => "other");
}

async function kindByContent(file: File): Promise<FileKind> {
  const bytes = await byteString(file.slice(0, SAMPLE_BYTES));
  const start = asciiOf(bytes);
  if (/^\s*[[{]/.test(start)) {
    // A program that sorts the keys puts `format` after the chats.
    const ends = start + asciiOf(await byteString(file.slice(-SAMPLE_BYTES)));
    if (namesFormat(ends, EXPORT_FORMATS.chats)) return "chats";
    if (namesFormat(ends, EXPORT_FORMATS.assistant)) return "assistant";
    if (ends.includes('"role"') && (await isConversation(file))) return "chats";
  }
  if (VOCABULARY_START.test(start) || VOCABULARY_START.test(bytes)) return "vocabulary";
  const isBinary = bytes.includes("\0") && !BYTE_ORDER_MARK.test(bytes); // A text may start "GGUF".
  return isBinary && WEIGHTS_START.test(bytes) ? "weights" : "other";
}

/** Whether the file is OpenAI's messages, bare or under `messages`. JSONL of several rows is not. */
async function isConversation(file: File): Promise<boolean> {
  if (file.size > MAX_CONVERSATION_BYTES) return false;
  try {
    const data = JSON.parse((await readText(file)) ?? "");
    const messages = Array.isArray(data) ? data : data.messages;
    return messages.length > 0 && messages.every(isMessage);
  } catch {
    return false;
  }
}

function isMessage(entry: object): boolean {
  return "role" in entry && "content" in entry;
}

function namesFormat(json: string, format: string): boolean {
  return new RegExp(`"format"\\s*:\\s*"${format}"`).test(json);
}

/** The bytes as a string with one character for each, which a pattern can search. */
async function byteString(blob: Blob): Promise<string> {
  return String.fromCharCode(...new Uint8Array(await blob.arrayBuffer()));
}

/** The bytes of a text without its byte-order mark and zeros, so that ASCII shows in UTF-16 too. */
function asciiOf(bytes: string): string {
  return bytes.replace(BYTE_ORDER_MARK, "").replaceAll("\0", "");
}

function anyOf(signatures: readonly string[]): RegExp {
  return new RegExp(`^(?:${signatures.join("|")})`, "s");
}
