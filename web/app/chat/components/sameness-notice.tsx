import { effectiveSampling, seed } from "../../options/reply-options.js";
import { isStarter } from "../../session/description.js";
import { info } from "../../session/index.js";
import { canBeJudged, isSameAnswer } from "../choices.js";
import { t } from "../strings.js";
import { type Chat, type Message, versionsOf } from "../tree.js";

/** The notice that says why a group's replies give the user nothing new to choose from. */
export function SamenessNotice({ chat, replies }: { chat: Chat; replies: readonly Message[] }) {
  const cause = causeOfSameness(replies, versionsOf(chat, replies[0]!));
  if (!cause) return null;
  return (
    <p class="notice">
      {t.allSame[cause]} {cause !== "starter" && <a href="#/settings">{t.settings}</a>}
    </p>
  );
}

/** Undefined unless the replies are all the same, or a fixed seed has repeated earlier versions. */
function causeOfSameness(replies: readonly Message[], versions: readonly Message[]) {
  if (!replies.every(canBeJudged)) return undefined;
  if (replies.every((reply) => isSameAnswer(reply, replies[0]!))) {
    if (replies.some(({ ending }) => ending !== "stop" && ending !== "length")) return undefined;
    if (isStarter(info.value)) return "starter";
    const { temperature, top_p, top_k } = effectiveSampling.value;
    return temperature === 0 || top_p === 0 || top_k === 1 ? "greedy" : "certain";
  }
  const earlier = versions.filter((version) => !replies.includes(version));
  const isRepeat = (reply: Message) => earlier.some((version) => isSameAnswer(version, reply));
  return seed.value !== undefined && replies.every(isRepeat) ? "seed" : undefined;
}
