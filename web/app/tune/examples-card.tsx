// Choosing the examples, and seeing them as the model will.
import { ChevronLeft, ChevronRight } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { explainWarning } from "../errors/explain.js";
import { openFiles, pickFilesFor, type Receiver } from "../files/receivers.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { FACTS } from "../session/facts.js";
import { type GivenFiles, pickFolder } from "../ui/folders.js";
import { IconButton, notify } from "../ui/index.js";
import { ChatsDialog } from "./chats-dialog.js";
import { chooseDataset, dataset, hasRun } from "./current-run.js";
import { type Dataset, datasetOfFiles } from "./dataset.js";
import { SAMPLE, SAMPLE_REPLY } from "./sample.js";
import { t, tuningControls } from "./strings.js";
import type { QueryResult } from "./use-engine-query.js";

export const EXAMPLE_FILES: Receiver = { kinds: ["other", "chats"], open: openExampleFiles };

/** Makes picked or dropped files the examples, or says why it cannot. */
async function openExampleFiles({ files, folder }: GivenFiles): Promise<void> {
  const name = folder ?? files[0]!.name;
  const refusal = refusalOf(files, name);
  if (refusal) {
    notify(refusal, { kind: "error" });
    return;
  }
  try {
    chooseDataset(await datasetOfFiles(files, folder));
  } catch {
    notify(t.unreadable(name), { kind: "error" });
  }
}

function refusalOf(files: readonly File[], name: string): string | undefined {
  if (hasRun.value) return t.startOverFirst;
  if (files.length === 0) return t.emptyFolder(name);
  const limit = FACTS.tuningLimits.fileBytes;
  const size = files.reduce((sum, file) => sum + file.size, 0);
  return size > limit ? t.tooLarge(name, formatBytes(limit)) : undefined;
}

export function ExamplesCard({ preview }: { preview: QueryResult<Preview> }) {
  const chosen = dataset.value;
  return (
    <section class="card stack" aria-labelledby="tune-examples">
      <h2 id="tune-examples">{t.examples}</h2>
      {!hasRun.value && <SourceButtons />}
      {chosen ? (
        <p class="small chosen" role="status">
          <strong>{titleOf(chosen)}</strong> <span class="muted">{summaryOf(preview)}</span>
        </p>
      ) : (
        <p class="small muted">{t.formats}</p>
      )}
      {chosen?.kind === "sample" && <p class="small muted">{t.aboutSample(SAMPLE_REPLY)}</p>}
      {preview.error && (
        <p class="notice error" role="alert">
          {preview.error}
        </p>
      )}
      {preview.value?.warningParts.map((parts) => (
        <p class="notice warning" lang="en">
          {explainWarning(parts, tuningControls())}
        </p>
      ))}
      {preview.value && preview.value.shown.length > 0 && <ExampleViewer preview={preview.value} />}
    </section>
  );
}

function SourceButtons() {
  const [isChoosingChats, setChoosingChats] = useState(false);
  return (
    <div class="row">
      <button type="button" onClick={() => pickFilesFor(EXAMPLE_FILES)}>
        {t.chooseFiles}
      </button>
      <button type="button" onClick={async () => openFiles(await pickFolder(), EXAMPLE_FILES)}>
        {t.chooseFolder}
      </button>
      <button type="button" onClick={() => setChoosingChats(true)}>
        {t.chooseChats}
      </button>
      <button type="button" onClick={() => chooseDataset(SAMPLE)}>
        {t.useSample}
      </button>
      {isChoosingChats && <ChatsDialog onClose={() => setChoosingChats(false)} />}
    </div>
  );
}

function titleOf(chosen: Dataset): string {
  switch (chosen.kind) {
    case "file":
      return chosen.name;
    case "files":
      return joinDetails(chosen.name, t.files(chosen.files.length));
    case "chats":
      return t.chats(chosen.rows.length);
    case "sample":
      return t.theSample;
  }
}

function summaryOf({ value, error }: QueryResult<Preview>): string {
  if (value) return t.counts(value.examples, value.tokens, value.scored);
  return error ? "" : t.reading;
}

/** One example at a time, with its scored parts marked. */
function ExampleViewer({ preview }: { preview: Preview }) {
  const { shown, examples, cut, skipped } = preview;
  const [wantedIndex, setWantedIndex] = useState(0);
  const index = Math.min(wantedIndex, shown.length - 1);
  const example = shown[index]!;
  const move = (by: number) => setWantedIndex((index + by + shown.length) % shown.length);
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
          <IconButton
            class="quiet small"
            icon={ChevronLeft}
            label={t.previous}
            onClick={() => move(-1)}
          />
          <span aria-live="polite">
            {joinDetails(`${index + 1} / ${examples}`, example.cut && t.isCut)}
          </span>
          <IconButton
            class="quiet small"
            icon={ChevronRight}
            label={t.next}
            onClick={() => move(1)}
          />
        </span>
      </div>
    </>
  );
}
