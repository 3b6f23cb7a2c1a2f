import { Columns2, RefreshCw } from "lucide-preact";
import { useRef } from "preact/hooks";
import { Action, CopyButton, IconButton } from "../../ui/index.js";
import { continueReplies, regenerate } from "../actions.js";
import { setCompared } from "../groups.js";
import type { LiveReplies } from "../replies.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";
import { CorrectButton, correctionDraft, CorrectionEditor } from "./correction.js";
import { moveFocusTo, useFocusTarget } from "./focus.js";
import { ModelAndSpeed, PickedBadge, ReplyText, useReplyStatus, Waiting } from "./reply-parts.js";
import { type TurnProps, Versions } from "./versions.js";

interface Props extends TurnProps {
  /** Whether the user picked it from its group. */
  isPicked: boolean;
  /** Set while this tab is writing it. */
  live?: LiveReplies;
}

/** One of the model's messages with its buttons, or the editor in which it is corrected. */
export function Reply({
  chatId,
  message: saved,
  live,
  isLast,
  isPicked,
  busy,
  ...versions
}: Props) {
  const { message, isBeingWritten, note } = useReplyStatus(chatId, saved, live);
  const { id, content, error, group, corrects } = message;
  const article = useRef<HTMLElement>(null);
  useFocusTarget(id, article);

  function compare() {
    setCompared(chatId, message, true);
    moveFocusTo(group);
  }

  const isBeingCorrected = !isBeingWritten && correctionDraft(chatId, id).value !== undefined;
  return (
    <article ref={article} class="turn reply" aria-label={t.assistant} tabIndex={-1}>
      {isBeingCorrected ? (
        <CorrectionEditor key={id} chatId={chatId} reply={message} busy={busy} />
      ) : (
        <>
          <ReplyText message={message} isBeingWritten={isBeingWritten} />
          {live && <Waiting live={live} />}
          {error && <p class="notice error">{error}</p>}
          <div class="turn-actions">
            {!isBeingWritten && (
              <>
                <Versions {...versions} busy={busy} />
                {group !== undefined && (
                  <IconButton
                    icon={Columns2}
                    label={t.compare}
                    class="quiet small"
                    onClick={compare}
                  />
                )}
                <span class={isLast ? "" : "on-hover"}>
                  {content && <CopyButton text={content} />}
                  <CorrectButton chatId={chatId} reply={message} busy={busy} />
                  <IconButton
                    icon={RefreshCw}
                    label={t.regenerate}
                    class="quiet small"
                    disabled={busy}
                    onClick={() => regenerate(id)}
                  />
                </span>
                {isLast && canGoOn(message) && (
                  <Action label={t.continue} run={() => continueReplies([id])} />
                )}
              </>
            )}
            {isPicked && <PickedBadge />}
            {corrects !== undefined && <span class="badge">{t.corrected}</span>}
            {note && !error && <span class="turn-note">{note}</span>}
            <ModelAndSpeed message={message} onlyOnHover={!isLast} />
          </div>
        </>
      )}
    </article>
  );
}

/** Whether a reply was cut short, or is a correction that the model has not yet added to. */
function canGoOn({ ending, corrects, usage }: Message): boolean {
  return ending !== "stop" || (corrects !== undefined && usage === undefined);
}
