import { RefreshCw } from "lucide-preact";
import { formatTokenRate, joinDetails } from "../../i18n/format.js";
import { formatNumber } from "../../i18n/index.js";
import { engine } from "../../session/index.js";
import { Action, CopyButton, IconButton, lazy } from "../../ui/index.js";
import { continueReply, regenerate } from "../actions.js";
import type { LiveReply } from "../replies.js";
import { useWrittenElsewhere } from "../store/locks.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";
import { type TurnProps, Versions } from "./versions.js";

const markdownModule = lazy(() => import("../markdown/markdown.js"));

/** One of the model's messages, with its buttons. `live` is set while this tab is writing it. */
export function Reply(props: TurnProps & { live?: LiveReply }) {
  const { chatId, message: savedMessage, live, isLast, busy, ...versions } = props;
  const message = live?.message.value ?? savedMessage;
  const { id, content, thought, ending, error } = message;
  const isWrittenElsewhere = useWrittenElsewhere(chatId, id, !live && !ending);
  const isBeingWritten = live !== undefined || isWrittenElsewhere;

  let note: string | undefined;
  if (isWrittenElsewhere) note = t.endings.elsewhere;
  else if (!live) note = endingNote(message);

  return (
    <article class="turn reply" aria-label={t.assistant}>
      <div data-role="assistant" aria-busy={isBeingWritten}>
        {thought && (
          <details class="thought">
            <summary>{isBeingWritten && !content ? t.thinkingNow : t.thoughts}</summary>
            <Prose text={thought} />
          </details>
        )}
        <Prose text={content} />
      </div>
      {live && !content && !thought && <Waiting live={live} />}
      {error && <p class="notice error">{error}</p>}
      <div class="turn-actions">
        {!isBeingWritten && (
          <>
            <Versions {...versions} busy={busy} />
            <span class={isLast ? "" : "on-hover"}>
              {content && <CopyButton text={content} />}
              <IconButton
                icon={RefreshCw}
                label={t.regenerate}
                class="quiet small"
                disabled={busy}
                onClick={() => regenerate(id)}
              />
            </span>
            {isLast && ending !== "stop" && (
              <Action label={t.continue} run={() => continueReply(id)} />
            )}
          </>
        )}
        {note && <span class="turn-note">{note}</span>}
        <ModelAndSpeed message={message} onlyOnHover={!isLast} />
      </div>
    </article>
  );
}

/** What shows before the first token: that the model is loading, or how much it has read. */
function Waiting({ live }: { live: LiveReply }) {
  const { done = 0, total = 0 } = live.promptProgress.value ?? {};
  const hasProgress = done < total;
  return (
    <>
      <p class="pending">
        {engine.value ? t.reading : t.waiting}{" "}
        {hasProgress && t.readSoFar(formatNumber(done), formatNumber(total))}
      </p>
      {hasProgress && <progress aria-label={t.reading} value={done} max={total} />}
    </>
  );
}

/** Text as Markdown, or plain until the code that renders Markdown has been fetched. */
function Prose({ text }: { text: string }) {
  const Markdown = markdownModule.value?.Markdown;
  return (
    <div class={Markdown ? "prose" : "plain-text"} dir="auto">
      {Markdown ? <Markdown text={text} /> : text}
    </div>
  );
}

/** Why a reply ended, unless that needs no saying. */
function endingNote({ ending, content }: Message): string | undefined {
  if (ending === undefined) return t.endings.cut;
  if (ending === "error") return undefined; // The error itself is shown.
  if (ending === "stop") return content ? undefined : t.endings.empty;
  return t.endings[ending];
}

/** The line under a reply that names its model and speed. Its tooltip counts the tokens. */
function ModelAndSpeed({ message, onlyOnHover }: { message: Message; onlyOnHover: boolean }) {
  const { model, tokensPerSecond, usage } = message;
  return (
    <span
      class={onlyOnHover ? "turn-note on-hover" : "turn-note"}
      title={usage && describeUsage(usage)}
      data-prompt-tokens={usage?.prompt}
      data-cached-tokens={usage?.cached}
    >
      {joinDetails(model, !!tokensPerSecond && formatTokenRate(tokensPerSecond))}
    </span>
  );
}

function describeUsage({ prompt, cached, written }: NonNullable<Message["usage"]>): string {
  return t.usage(formatNumber(written), formatNumber(prompt - cached), formatNumber(cached));
}
