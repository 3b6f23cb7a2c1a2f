import { useRef } from "preact/hooks";
import { CopyButton } from "../../ui/index.js";
import { canBeJudged } from "../choices.js";
import type { LiveReplies } from "../replies.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";
import { CorrectButton } from "./correction.js";
import { useFocusTarget } from "./focus.js";
import { PickedBadge, ReplyText, useReplyStatus } from "./reply-parts.js";
import { tabIds } from "./reply-tabs.js";

interface Props {
  chatId: string;
  reply: Message;
  /** Its place in the comparison, counted from 1. */
  number: number;
  /** The number of an earlier reply that gives the same answer. */
  sameAs?: number;
  isPicked: boolean;
  layout: "column" | "tab" | "hidden tab";
  /** Set while this tab is writing any reply of the comparison. */
  live?: LiveReplies;
  /** Whether the chat may not be changed now. While `live` is set, a pick is still allowed. */
  busy: boolean;
  onPick: () => void;
}

/** One reply of a comparison, as a column or as a tab's panel. */
export function Candidate(props: Props) {
  const { chatId, reply, number, sameAs, isPicked, layout, live, busy, onPick } = props;
  const { message, isBeingWritten, note } = useReplyStatus(chatId, reply, live);
  const card = useRef<HTMLDivElement>(null);
  useFocusTarget(reply.id, card);

  const canPick = !isBeingWritten && canBeJudged(message) && (!busy || live !== undefined);
  const isColumn = layout === "column";
  const ids = tabIds(reply);
  return (
    <div
      ref={card}
      id={ids.panel}
      class={isPicked ? "candidate picked" : "candidate"}
      role={isColumn ? "group" : "tabpanel"}
      aria-labelledby={ids.tab}
      hidden={layout === "hidden tab"}
      tabIndex={isColumn ? -1 : 0}
    >
      <div class="candidate-body">
        <div class="candidate-head">
          {isColumn && <h3 id={ids.tab}>{t.reply(number)}</h3>}
          {isPicked && <PickedBadge />}
          {sameAs !== undefined && <span>{t.sameAs(sameAs)}</span>}
        </div>
        <ReplyText message={message} isBeingWritten={isBeingWritten} />
        {note && <p class="candidate-note">{note}</p>}
      </div>
      <div class="candidate-actions">
        <button type="button" class="pick grow" disabled={!canPick} onClick={onPick}>
          {isBeingWritten && <span class="pending" />}
          {t.pick(number)}
        </button>
        {message.content && <CopyButton text={message.content} />}
        <CorrectButton chatId={chatId} reply={message} busy={busy || isBeingWritten} />
      </div>
    </div>
  );
}
