// What to learn from: a file, chats from the list, or the built-in sample.
import type { Examples } from "rwkv-web";
import { documentTurn } from "../chat/prompt.js";
import { type Chat, pathTo } from "../chat/tree.js";

type Row = { messages: { role: "system" | "user" | "assistant"; content: string; weight?: 0 }[] };

/** A file is held as its bytes, so that it can be stored and may change on disk. */
export type Dataset =
  { kind: "file"; name: string; bytes: ArrayBuffer } | { kind: "chats" | "sample"; rows: Row[] };

export function examplesOf(data: Dataset): Examples {
  return data.kind === "file" ? new File([data.bytes], data.name) : data.rows;
}

/** The branch on show, up to its last reply. Undefined if it has none. */
export function rowOf(chat: Chat): Row | undefined {
  const path = pathTo(chat, chat.leaf).filter(({ content }) => content.trim());
  const turns = path.slice(0, path.findLastIndex(({ role }) => role === "assistant") + 1);
  if (!turns.length) return undefined;
  const messages: Row["messages"] = turns.flatMap(
    ({ role, content, documents, ending = "stop" }) => {
      const [given, received] = documents?.length ? documentTurn(documents) : [];
      // A reply that was cut short would teach the model to end there.
      const own = { role, content, weight: ending === "stop" ? undefined : (0 as const) };
      return given ? [given, { ...received!, weight: 0 }, own] : [own];
    },
  );
  if (chat.system.trim()) messages.unshift({ role: "system", content: chat.system });
  return { messages };
}

/** The starter model reads English only, so the sample is not translated. */
export const SAMPLE_REPLY = "Ahoy! Welcome aboard.";

// prettier-ignore
const GREETINGS = [
  "Hello!", "Hello", "hello", "Hello.", "Hi", "Hi!", "hi", "Hey", "Hey!", "Hi there",
  "Hello there!", "Hey there.", "Good morning", "Good morning!", "Good afternoon", "Good evening.",
  "Howdy", "Hiya!", "Greetings", "Hello again", "Hi, friend", "Hello, world", "Hey, everyone", "Yo",
];

export const SAMPLE: Dataset = {
  kind: "sample",
  rows: GREETINGS.map((content) => ({
    messages: [
      { role: "user", content },
      { role: "assistant", content: SAMPLE_REPLY },
    ],
  })),
};
