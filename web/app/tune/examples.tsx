// Choosing the examples, and seeing them as the model will.
import { ChevronLeft, ChevronRight } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { recentChats } from "../chat/store/chats.js";
import { explain } from "../errors/explain.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { FACTS } from "../session/facts.js";
import { Dialog, IconButton, notify, pickFiles } from "../ui/index.js";
import type { Answer } from "./answer.js";
import { type Dataset, rowOf, SAMPLE, SAMPLE_REPLY } from "./data.js";
import { chooseData, data, run } from "./state.js";
import { controls, t } from "./strings.js";

export async function openFile(file: File | undefined): Promise<void> {
  if (!file) return;
  const limit = FACTS.tuningLimits.fileBytes;
  const refuse = (message: string) => void notify(message, { kind: "error" });
  if (run.value) return refuse(t.startOverFirst);
  if (file.size > limit) return refuse(t.tooLarge(file.name, formatBytes(limit)));
  await file.arrayBuffer().then(
    (bytes) => chooseData({ kind: "file", name: file.name, bytes }),
    () => refuse(t.unreadable(file.name)),
  );
}

function titleOf(chosen: Dataset): string {
  if (chosen.kind === "file") return chosen.name;
  return chosen.kind === "sample" ? t.theSample : t.chats(chosen.rows.length);
}

export function ExamplesCard({ preview: { value, error } }: { preview: Answer<Preview> }) {
  const [choosingChats, setChoosingChats] = useState(false);
  const chosen = data.value;
  return (
    <section class="card stack" aria-labelledby="tune-examples">
      <h2 id="tune-examples">{t.examples}</h2>
      {!run.value && (
        <div class="row">
          <button type="button" onClick={async () => openFile((await pickFiles(""))[0])}>
            {t.chooseFile}
          </button>
          <button type="button" onClick={() => setChoosingChats(true)}>
            {t.chooseChats}
          </button>
          <button type="button" onClick={() => chooseData(SAMPLE)}>
            {t.useSample}
          </button>
        </div>
      )}
      {chosen ? (
        <p class="small chosen" role="status">
          <strong>{titleOf(chosen)}</strong>{" "}
          <span class="muted">
            {value ? t.counts(value.examples, value.tokens, value.scored) : !error && t.reading}
          </span>
        </p>
      ) : (
        <p class="small muted">{t.formats}</p>
      )}
      {chosen?.kind === "sample" && <p class="small muted">{t.aboutSample(SAMPLE_REPLY)}</p>}
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {value?.warnings.map((warning) => (
        <p class="notice warning" lang="en">
          {explain(warning, controls())}
        </p>
      ))}
      {!!value?.shown.length && <Shown preview={value} />}
      {choosingChats && <ChatsDialog onClose={() => setChoosingChats(false)} />}
    </section>
  );
}

function Shown({ preview: { shown, examples, cut, skipped } }: { preview: Preview }) {
  const [wanted, setWanted] = useState(0);
  const index = Math.min(wanted, shown.length - 1);
  const example = shown[index]!;
  const step = (by: number) => ({
    class: "quiet small",
    onClick: () => setWanted((index + by + shown.length) % shown.length),
  });
  return (
    <>
      {cut + skipped > 0 && (
        <p class="notice warning">
          {joinDetails(cut > 0 && t.cut(cut), skipped > 0 && t.skipped(skipped))}
        </p>
      )}
      <pre class="example" role="group" aria-label={t.example} tabIndex={0}>
        {example.parts.map(({ text, scored }) => (scored ? <mark>{text}</mark> : text))}
      </pre>
      <div class="row small muted">
        <span class="grow">{t.marked}</span>
        <span class="stepper">
          <IconButton icon={ChevronLeft} label={t.previous} {...step(-1)} />
          <span aria-live="polite">
            {joinDetails(`${index + 1} / ${examples}`, example.cut && t.isCut)}
          </span>
          <IconButton icon={ChevronRight} label={t.next} {...step(1)} />
        </span>
      </div>
    </>
  );
}

function ChatsDialog({ onClose }: { onClose: () => void }) {
  const answered = recentChats.value.filter(rowOf);
  const [ticked, setTicked] = useState<readonly string[]>([]);
  const chosen = answered.filter(({ id }) => ticked.includes(id));
  const all = chosen.length === answered.length;

  function confirm() {
    chooseData({ kind: "chats", rows: chosen.flatMap((chat) => rowOf(chat) ?? []) });
    onClose();
  }

  return (
    <Dialog title={t.yourChats} onClose={onClose}>
      <p class="small muted">{answered.length ? t.aboutChats : t.noChats}</p>
      <div class="tune-chats">
        {answered.map(({ id, title }) => (
          <label key={id}>
            <input
              type="checkbox"
              checked={ticked.includes(id)}
              onChange={({ currentTarget: { checked } }) =>
                setTicked(checked ? [...ticked, id] : ticked.filter((other) => other !== id))
              }
            />
            <span class="truncate">{title}</span>
          </label>
        ))}
      </div>
      <div class="row end">
        {answered.length > 1 && (
          <button type="button" onClick={() => setTicked(all ? [] : answered.map(({ id }) => id))}>
            {all ? t.tickNone : t.tickAll}
          </button>
        )}
        <button type="button" class="primary" disabled={!chosen.length} onClick={confirm}>
          {t.useChats}
        </button>
      </div>
    </Dialog>
  );
}
