// The parts of a reply that are the same whether it stands alone or in a comparison.
import { Check } from "lucide-preact";
import { formatTokenRate, joinDetails } from "../../i18n/format.js";
import { formatNumber } from "../../i18n/index.js";
import { engine } from "../../session/index.js";
import { lazy } from "../../ui/index.js";
import type { LiveReplies } from "../replies.js";
import { useWrittenElsewhere } from "../store/locks.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";

const markdownModule = lazy(() => import("../markdown/markdown.js"));

/** A reply as it stands now. */
interface ReplyStatus {
  message: Message;
  /** By this tab or by another. */
  isBeingWritten: boolean;
  /** Why it ended or where it is being written, unless that needs no saying. */
  note?: string;
}

/** Follows a reply while it grows. `live` is what this tab is writing in its chat. */
export function useReplyStatus(chatId: string, saved: Message, live?: LiveReplies): ReplyStatus {
  const liveMessage = live?.messages.get(saved.id)?.value;
  const message = liveMessage ?? saved;
  const isWrittenElsewhere = useWrittenElsewhere(chatId, saved.id, !liveMessage && !saved.ending);
  if (isWrittenElsewhere) return { message, isBeingWritten: true, note: t.endings.elsewhere };
  if (liveMessage && !liveMessage.ending) return { message, isBeingWritten: true };
  return { message, isBeingWritten: false, note: endingNote(message) };
}

function endingNote({ ending, content }: Message): string | undefined {
  if (ending === undefined) return t.endings.cut;
  if (ending === "stop") return content ? undefined : t.endings.empty;
  return t.endings[ending];
}

/** A reply's answer, under its folded thought. */
export function ReplyText({ message, isBeingWritten }: Omit<ReplyStatus, "note">) {
  const { content, thought } = message;
  return (
    <div data-role="assistant" aria-busy={isBeingWritten}>
      {thought && (
        <details class="thought">
          <summary>{isBeingWritten && !content ? t.thinkingNow : t.thoughts}</summary>
          <Prose text={thought} />
        </details>
      )}
      <Prose text={content} />
    </div>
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

/** What shows before the first token: that the model is loading, or how much it has read. */
export function Waiting({ live }: { live: LiveReplies }) {
  const replies = [...live.messages.values()].map((message) => message.value);
  const { done = 0, total = 0 } = live.promptProgress.value ?? {};
  const hasProgress = done < total;
  // A reply that is continued has text already, and may still have to wait for a long prompt.
  const hasText = replies.some(({ content, thought }) => content || thought);
  if (hasText && !hasProgress && engine.value) return null;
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

export function PickedBadge() {
  return (
    <span class="badge accent">
      <Check />
      {t.picked}
    </span>
  );
}

/** The line under a reply that names its model and speed. Its tooltip counts the tokens. */
export function ModelAndSpeed({
  message,
  onlyOnHover,
}: {
  message: Message;
  onlyOnHover: boolean;
}) {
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

function describeUsage(usage: NonNullable<Message["usage"]>): string {
  const { prompt, cached, written, replies = 1 } = usage;
  const tokens = t.usage(
    formatNumber(written),
    formatNumber(prompt - cached),
    formatNumber(cached),
  );
  return joinDetails(tokens, replies > 1 && t.writtenTogether(replies));
}
