import { comparisonSampling, seed } from "../../options/reply-options.js";
import { isStarter } from "../../session/description.js";
import { info } from "../../session/index.js";
import { causeOfSameness } from "../sameness.js";
import { t } from "../strings.js";
import type { Chat, Message } from "../tree.js";

/** The notice that says why the replies of a reply's group are all the same, or are not new. */
export function SamenessNotice({ chat, reply }: { chat: Chat; reply: Message }) {
  const cause = causeOfSameness(chat, reply, {
    sampling: comparisonSampling.value,
    seed: seed.value,
    isStarter: isStarter(info.value),
  });
  if (!cause) return null;
  return (
    <p class="notice">
      {t.allSame[cause]} {cause !== "starter" && <a href="#/settings">{t.settings}</a>}
    </p>
  );
}
