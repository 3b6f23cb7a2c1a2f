// Choosing the examples, and seeing them as the model will.
import { useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { explainWarning } from "../errors/explain.js";
import { openFiles, pickFilesFor, type Receiver } from "../files/receivers.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { FACTS } from "../session/facts.js";
import { type GivenFiles, pickFolder } from "../ui/folders.js";
import { notify } from "../ui/index.js";
import { ChatsDialog } from "./chats-dialog.js";
import { chooseDataset } from "./current-run.js";
import { type Dataset, datasetOfFiles, hasExamples } from "./dataset.js";
import { ExampleViewer } from "./example-viewer.js";
import { PairsDialog } from "./pairs-dialog.js";
import { includedPairs } from "./pairs.js";
import { SAMPLE, SAMPLE_REPLY } from "./sample.js";
import { dataset, hasRun } from "./stored-run.js";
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
    await chooseDataset(await datasetOfFiles(files, folder));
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
          <strong>{titleOf(chosen)}</strong>{" "}
          <span class="muted">{hasExamples(chosen) ? summaryOf(preview) : t.pairCount(0)}</span>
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
  const [dialog, setDialog] = useState<"chats" | "pairs">();
  const close = () => setDialog(undefined);
  return (
    <div class="row">
      <button type="button" onClick={() => pickFilesFor(EXAMPLE_FILES)}>
        {t.chooseFiles}
      </button>
      <button type="button" onClick={async () => openFiles(await pickFolder(), EXAMPLE_FILES)}>
        {t.chooseFolder}
      </button>
      <button type="button" onClick={() => setDialog("chats")}>
        {t.chooseChats}
      </button>
      <button type="button" onClick={() => setDialog("pairs")}>
        {t.choosePairs(includedPairs.value.length)}
      </button>
      <button type="button" onClick={() => chooseDataset(SAMPLE)}>
        {t.useSample}
      </button>
      {dialog === "chats" && <ChatsDialog onClose={close} />}
      {dialog === "pairs" && <PairsDialog onClose={close} />}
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
    case "choices":
      return t.yourChoices;
    case "sample":
      return t.theSample;
  }
}

function summaryOf({ value, error }: QueryResult<Preview>): string {
  if (!value) return error ? "" : t.reading;
  const count = value.pairs > 0 ? t.pairCount(value.pairs) : t.exampleCount(value.examples);
  return joinDetails(count, t.tokenCounts(value.tokens, value.scored));
}
