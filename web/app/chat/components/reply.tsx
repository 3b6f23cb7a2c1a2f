import { RefreshCw } from "lucide-preact";
import { formatNumber } from "../../i18n/index.js";
import { engine } from "../../session/index.js";
import { CopyButton, IconButton, lazy } from "../../ui/index.js";
import { continueReply, regenerate } from "../actions.js";
import type { LiveReply } from "../replies.js";
import { useWrittenElsewhere } from "../store/locks.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";
import { type TurnProps, Versions } from "./versions.js";

const markdown = lazy(() => import("../markdown/markdown.js"));

export function Reply(props: TurnProps & { live?: LiveReply; last: boolean }) {
  const { message: stored, live, last, busy, ...versions } = props;
  const message = live?.message.value ?? stored;
  const { id, content, thought, ending, error } = message;
  const elsewhere = useWrittenElsewhere(id, !live && !ending);
  const writing = !!live || elsewhere;
  const note = live ? undefined : elsewhere ? t.endings.elsewhere : endingNote(message);

  return (
    <article class="turn reply" aria-label={t.assistant}>
      <div data-role="assistant" aria-busy={writing}>
        {thought && (
          <details class="thought">
            <summary>{writing && !content ? t.thinkingNow : t.thoughts}</summary>
            <Prose text={thought} />
          </details>
        )}
        <Prose text={content} />
      </div>
      {live && !content && !thought && <Pending {...live} />}
      {error && <p class="notice error">{error}</p>}
      <div class="turn-actions">
        {!writing && (
          <>
            <Versions {...versions} busy={busy} />
            <span class={last ? "" : "on-hover"}>
              {content && <CopyButton text={content} />}
              <IconButton
                icon={RefreshCw}
                label={t.regenerate}
                class="quiet small"
                disabled={busy}
                onClick={() => regenerate(id)}
              />
            </span>
          </>
        )}
        {last && !writing && ending !== "stop" && (
          <button type="button" class="small" onClick={() => continueReply(id)}>
            {t.continue}
          </button>
        )}
        {note && <span class="turn-note">{note}</span>}
        <Speed message={message} quiet={!last} />
      </div>
    </article>
  );
}

function Pending({ reading }: LiveReply) {
  const { done = 0, total = 0 } = reading.value ?? {};
  const isLong = done < total;
  return (
    <>
      <p class="pending">
        {engine.value ? t.reading : t.waiting}{" "}
        {isLong && t.readSoFar(formatNumber(done), formatNumber(total))}
      </p>
      {isLong && <progress aria-label={t.reading} value={done} max={total} />}
    </>
  );
}

/** Plain text until the Markdown code has arrived. */
function Prose({ text }: { text: string }) {
  const Markdown = markdown.value?.Markdown;
  return (
    <div class={Markdown ? "prose" : "plain-text"} dir="auto">
      {Markdown ? <Markdown text={text} /> : text}
    </div>
  );
}

function endingNote({ ending, content }: Message): string | undefined {
  if (ending === "stop") return content ? undefined : t.endings.empty;
  return ending === "error" ? undefined : t.endings[ending ?? "cut"];
}

function Speed({ message, quiet }: { message: Message; quiet: boolean }) {
  const { tokensPerSecond: rate, usage, model } = message;
  const speed = rate && t.speed(formatNumber(rate, rate < 10 ? 1 : 0));
  const counts =
    usage &&
    t.usage(
      formatNumber(usage.written),
      formatNumber(usage.prompt - usage.cached),
      formatNumber(usage.cached),
    );
  return (
    <span
      class={quiet ? "turn-note on-hover" : "turn-note"}
      title={counts}
      data-prompt-tokens={usage?.prompt}
      data-cached-tokens={usage?.cached}
    >
      {[model, speed].filter(Boolean).join(" · ")}
    </span>
  );
}
