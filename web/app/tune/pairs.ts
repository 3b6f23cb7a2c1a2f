// The user's picks and corrections, from all chats, as examples for DPO.
import { computed, untracked } from "@preact/signals";
import type { PairMessage } from "rwkv-web";
import { type Pair, pairsOf } from "../chat/pairs.js";
import { chats } from "../chat/store/chats.js";
import type { JudgedReply } from "../chat/tree.js";
import type { ChoiceRow } from "./dataset.js";

/** Oldest first, including those that are left out. */
export const allPairs = computed(() =>
  [...chats.value.values()].flatMap(pairsOf).sort((a, b) => a.made - b.made),
);

export const includedPairs = computed(() => allPairs.value.filter(({ leftOut }) => !leftOut));

/** A pair keeps its id when its correction is continued or its pick is made again, but not its time. */
const revision = computed(() => includedPairs.value.map(({ id, made }) => `${id} ${made}`).join());

/** It changes only with the pairs, and not whenever a chat does: the engine reads each change anew. */
export const pairRows = computed(() => {
  if (revision.value === "") return [];
  return untracked(() => includedPairs.value.map(rowOfPair));
});

function rowOfPair({ prompt, chosen, rejected }: Pair): ChoiceRow {
  return { prompt, chosen: [messageOf(chosen)], rejected: [messageOf(rejected)] };
}

function messageOf({ content, thought, ending }: JudgedReply): PairMessage {
  // A reply that was cut short must not teach the model to end there.
  const finish_reason = ending === "stop" ? "stop" : "length";
  return { role: "assistant", content, reasoning_content: thought, finish_reason };
}
