// Finding chats, and the branch of a chat, by the words in them.
import { type Chat, type Message, pathTo, preferredLeaf } from "./tree.js";

/** A chat is replaced whenever it changes, so an entry is never out of date. */
const chatTexts = new WeakMap<Chat, string>();

/** Makes letter case and full-width forms irrelevant. */
function normalise(text: string): string {
  return text.normalize("NFKC").toLowerCase();
}

function messageText({ content, documents = [] }: Message): string {
  const parts = [content, ...documents.flatMap(({ name, text }) => [name, text])];
  return normalise(parts.join("\n"));
}

/** The words of a query, in the form that the other functions here take. */
export function searchWords(query: string): string[] {
  return normalise(query).match(/\S+/g) ?? [];
}

/** Whether each word is in the chat's title, or in a message or document of any branch. */
export function chatMatches(chat: Chat, words: readonly string[]): boolean {
  if (words.length === 0) return true;
  let text = chatTexts.get(chat);
  if (text === undefined) {
    text = [normalise(chat.title), ...chat.messages.map(messageText)].join("\n");
    chatTexts.set(chat, text);
  }
  return words.every((word) => text.includes(word));
}

/** The leaf of the branch that has the most of the words. The selected branch wins a tie. */
export function bestMatchingLeaf(chat: Chat, words: readonly string[]): string | null {
  const wordsIn = new Map<string, string[]>();
  for (const message of chat.messages) {
    const text = messageText(message);
    const found = words.filter((word) => text.includes(word));
    if (found.length > 0) wordsIn.set(message.id, found);
  }

  function countWordsUpTo(lastId: string | null): number {
    return new Set(pathTo(chat, lastId).flatMap(({ id }) => wordsIn.get(id) ?? [])).size;
  }

  let bestLeaf = chat.leaf;
  let bestCount = countWordsUpTo(chat.leaf);
  for (const id of wordsIn.keys()) {
    if (bestCount === words.length) break;
    const count = countWordsUpTo(id);
    if (count > bestCount) {
      bestLeaf = preferredLeaf(chat, id);
      bestCount = count;
    }
  }
  return bestLeaf;
}
