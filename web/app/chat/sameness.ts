// Why a group of replies gives the user nothing new to choose from.
import type { Sampling } from "../options/sampling.js";
import { canBeJudged, isSameAnswer } from "./choices.js";
import { groupOf } from "./groups.js";
import { type Chat, type Message, versionsOf } from "./tree.js";

interface Settings {
  sampling: Sampling;
  seed?: number;
  isStarter: boolean;
}

/** "certain" is a model that gave one answer, although its sampling allowed others. */
export type SamenessCause = "starter" | "greedy" | "certain" | "seed";

/** Undefined unless a reply's group has one answer, or a fixed seed has repeated earlier ones. */
export function causeOfSameness(
  chat: Chat,
  reply: Message,
  { sampling, seed, isStarter }: Settings,
): SamenessCause | undefined {
  const replies = groupOf(chat, reply);
  const hasRunItsCourse = ({ ending }: Message) => ending === "stop" || ending === "length";
  if (!replies.every((each) => canBeJudged(each) && hasRunItsCourse(each))) return undefined;

  if (replies.every((each) => isSameAnswer(each, reply))) {
    const isGreedy = sampling.temperature === 0 || sampling.top_p === 0 || sampling.top_k === 1;
    if (isGreedy) return "greedy";
    return isStarter ? "starter" : "certain";
  }
  const others = versionsOf(chat, reply).filter((version) => !replies.includes(version));
  const isRepeat = (each: Message) => others.some((version) => isSameAnswer(version, each));
  return seed !== undefined && replies.every(isRepeat) ? "seed" : undefined;
}
