// From a branch of a chat to the messages of a request.
import type { ChatMessage } from "rwkv-web";
import { type Attachment, type Chat, type Message, pathTo } from "./tree.js";

/** A point in a prompt at which the model's state can be stored: after a question or documents. */
export interface Boundary {
  /** The id of the question, or of its first document. */
  id: string;
  /** How many of the prompt's messages come before this point. */
  messageCount: number;
}

export interface Prompt {
  messages: ChatMessage[];
  /** In the order of the messages. */
  boundaries: Boundary[];
  /** Those among them that belong to the last question. */
  lastBoundaries: Boundary[];
}

/**
 * A question's documents, as the model reads them. They are a turn of their own, so that the state
 * after them is still valid when the question is edited.
 */
export function documentTurn(documents: readonly Attachment[]) {
  const content = documents.map(({ name, text }) => `${name}:\n${text}`).join("\n");
  return [
    { role: "user", content },
    { role: "assistant", content: "OK." },
  ] as const;
}

/** The prompt for writing `reply`, or for continuing it if it has text. */
export function promptFor(
  chat: Chat,
  reply: Pick<Message, "parent" | "content" | "thought">,
): Prompt {
  const messages: ChatMessage[] = [];
  const boundaries: Boundary[] = [];
  let boundariesBeforeLastQuestion = 0;

  if (chat.system.trim()) messages.push({ role: "system", content: chat.system });
  for (const { id, role, content, documents = [] } of pathTo(chat, reply.parent)) {
    if (role === "user") boundariesBeforeLastQuestion = boundaries.length;
    if (documents[0]) {
      const [texts, acknowledgement] = documentTurn(documents);
      messages.push(texts);
      boundaries.push({ id: documents[0].id, messageCount: messages.length });
      messages.push(acknowledgement);
    }
    // Earlier replies' thoughts are left out, as they were when the model was trained.
    if (content) messages.push({ role, content });
    if (role === "user") boundaries.push({ id, messageCount: messages.length });
  }
  if (reply.content || reply.thought) {
    messages.push({ role: "assistant", content: reply.content, reasoning_content: reply.thought });
  }
  return { messages, boundaries, lastBoundaries: boundaries.slice(boundariesBeforeLastQuestion) };
}
