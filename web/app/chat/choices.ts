// What a pick or a correction says about the user's preferences, as the choices of a chat.
import { type Chat, type Choice, type JudgedReply, type Message, versionsOf } from "./tree.js";

/** The choices that change when the user picks one of a group of replies. */
export function choicesAfterPick(chat: Chat, picked: Message): Choice[] {
  const others = versionsOf(chat, picked).filter(
    ({ id, group }) => group === picked.group && id !== picked.id,
  );
  const system = picked.system ?? chat.system;
  return choicesAfter(chat, { id: picked.group!, kind: "pick", system }, picked, others);
}

/** The choices that change when a correction is made, or when the model has finished it. */
export function choicesAfterCorrection(chat: Chat, correction: Message): Choice[] {
  const original = versionsOf(chat, correction).find(({ id }) => id === correction.corrects);
  if (!original) return []; // An imported file may name any id.
  const system = original.system ?? chat.system;
  return choicesAfter(chat, { id: correction.id, kind: "correction", system }, correction, [
    original,
  ]);
}

/** The id of the reply that was picked from a group, if one was. */
export function pickedId(chat: Chat, group: string): string | undefined {
  return chat.choices?.find(({ id }) => id === group)?.chosen.id;
}

/** Whether a reply has an answer that the user could prefer, or prefer another to. */
export function canBeJudged({ content, ending }: JudgedReply): boolean {
  return content.trim() !== "" && ending !== "error";
}

/** Whether two replies give the same answer. Their thoughts are not what the user judges. */
export function isSameAnswer(one: JudgedReply, other: JudgedReply): boolean {
  return one.content.trim() === other.content.trim();
}

/** The new choice, and the earlier ones that it contradicts, with the contrary pairs left out. */
function choicesAfter(
  chat: Chat,
  fields: Pick<Choice, "id" | "kind" | "system">,
  chosen: Message,
  others: readonly Message[],
): Choice[] {
  const { choices = [] } = chat;
  const replaced = choices.find(({ id }) => id === fields.id);
  const samePairs = replaced?.chosen.id === chosen.id ? replaced.rejected : [];
  const rejected = rejectedAmong(others, chosen).map((reply) => {
    const leftOut = samePairs.find(({ id }) => id === reply.id)?.leftOut;
    return { ...snapshot(reply), leftOut };
  });
  const choice = { ...fields, made: Date.now(), chosen: snapshot(chosen), rejected };

  const versions = versionsOf(chat, chosen);
  const contradicted = choices.filter((earlier) => {
    const isOfSameQuestion = versions.some(({ id }) => id === earlier.chosen.id);
    const isNowRejected = rejected.some((reply) => isSameAnswer(reply, earlier.chosen));
    return (
      earlier !== replaced && earlier.system === choice.system && isOfSameQuestion && isNowRejected
    );
  });
  return [...contradicted.map((earlier) => leavingOut(earlier, chosen)), choice];
}

/** Those of `others` that make a pair with the chosen reply, each answer once. */
function rejectedAmong(others: readonly Message[], chosen: Message): Message[] {
  const rejected: Message[] = [];
  for (const reply of others) {
    if (!canBeJudged(reply) || isStartOf(reply, chosen) || isStartOf(chosen, reply)) continue;
    if (![chosen, ...rejected].some((kept) => isSameAnswer(kept, reply))) rejected.push(reply);
  }
  return rejected;
}

/** Whether a reply was cut short before it differed from another, so that neither is better. */
function isStartOf(start: Message, other: Message): boolean {
  return start.ending !== "stop" && other.content.trim().startsWith(start.content.trim());
}

function snapshot({ id, content, thought, ending }: Message): JudgedReply {
  return { id, content, thought, ending };
}

/** A choice with the pairs left out in which this answer is the rejected one. */
function leavingOut(choice: Choice, answer: Message): Choice {
  const rejected = choice.rejected.map((reply) =>
    isSameAnswer(reply, answer) ? { ...reply, leftOut: true } : reply,
  );
  return { ...choice, rejected };
}
