// Chats for unit tests.
import type { Chat, Choice, Message } from "../../web/app/chat/tree.js";

/**
 * A chat from its messages, oldest first, each written "ID" or "PARENT>ID". An id that starts with
 * `q` is a question. A message's content is its id, and the last one is selected.
 */
export function chatOf(...entries: string[]): Chat {
  const messages = entries.map((entry, index): Message => {
    const [id, parent = null] = entry.split(">").reverse() as [string, string?];
    const role = id.startsWith("q") ? "user" : "assistant";
    return { id, parent, role, content: id, created: index + 1 };
  });
  const leaf = messages.at(-1)?.id ?? null;
  return { id: "chat", title: "Title", system: "", updated: 1, leaf, messages };
}

/** The chat with changes to one of its messages. */
export function withMessage(chat: Chat, id: string, changes: Partial<Message>): Chat {
  const messages = chat.messages.map((message) =>
    message.id === id ? { ...message, ...changes } : message,
  );
  return { ...chat, messages };
}

/** A pick of the message `chosenId` over `rejectedId`, in a chat from `chatOf`. */
export function choiceOf(id: string, chosenId: string, rejectedId: string): Choice {
  const chosen = { id: chosenId, content: chosenId };
  const rejected = [{ id: rejectedId, content: rejectedId }];
  return { id, kind: "pick", made: 1, system: "", chosen, rejected };
}
