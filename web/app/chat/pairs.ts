// The user's choices as pairs of a chosen and a rejected reply, which Tune can learn from.
import type { ChatMessage } from "rwkv-web";
import { promptFor } from "./prompt.js";
import { chats, updateChat } from "./store/chats.js";
import type { Chat, Choice, JudgedReply } from "./tree.js";

export interface Pair {
  /** Unique among all chats, and the same for as long as the pair exists. */
  id: string;
  chatId: string;
  choiceId: string;
  kind: Choice["kind"];
  /** When the user chose, in milliseconds since 1970. */
  made: number;
  /** The assistant and model that wrote the replies. */
  model?: string;
  /** What the model read before either reply, with the system prompt and the documents. */
  prompt: ChatMessage[];
  /** Both replies have text, and they differ. One whose `ending` is not "stop" was cut short. */
  chosen: JudgedReply;
  rejected: JudgedReply;
  leftOut: boolean;
}

/** A chat's pairs, oldest first, including those that are left out. */
export function pairsOf(chat: Chat): Pair[] {
  return (chat.choices ?? []).flatMap((choice) => pairsOfChoice(chat, choice));
}

function pairsOfChoice(chat: Chat, choice: Choice): Pair[] {
  const { kind, made, system, chosen } = choice;
  const { parent, model } = chat.messages.find(({ id }) => id === chosen.id)!;
  const { messages: prompt } = promptFor({ ...chat, system }, { parent, content: "" });
  return choice.rejected.map(({ leftOut = false, ...rejected }) => {
    const id = [chat.id, choice.id, chosen.id, rejected.id].join(".");
    return {
      id,
      chatId: chat.id,
      choiceId: choice.id,
      kind,
      made,
      model,
      prompt,
      chosen,
      rejected,
      leftOut,
    };
  });
}

/** Leaves a pair out of tuning, or takes it back. Does nothing if the pair no longer exists. */
export async function setLeftOut(pair: Pair, leftOut: boolean): Promise<void> {
  const choice = chats.value.get(pair.chatId)?.choices?.find(({ id }) => id === pair.choiceId);
  if (choice?.chosen.id !== pair.chosen.id) return;
  const rejected = choice.rejected.map((reply) =>
    reply.id === pair.rejected.id ? { ...reply, leftOut } : reply,
  );
  await updateChat(pair.chatId, { choices: [{ ...choice, rejected }] });
}
