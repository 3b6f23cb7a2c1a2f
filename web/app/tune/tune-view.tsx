// The Tune view: examples, method, training and result, a card for each.
import type { Preview } from "rwkv-web";
import { ModelStatus } from "../models/index.js";
import { readDrop } from "../ui/folders.js";
import { notify } from "../ui/index.js";
import { tuneSettings } from "./choices.js";
import { dataset, isRestored, run } from "./current-run.js";
import { examplesOf } from "./dataset.js";
import { ExamplesCard, openExampleFiles } from "./examples-card.js";
import { MethodCard } from "./method-card.js";
import { ResultCard } from "./result-card.js";
import { t } from "./strings.js";
import { TrainingCard } from "./training-card.js";
import { type Query, type QueryResult, useEngineQuery } from "./use-engine-query.js";
import "./tune.css";

const SHOWN_EXAMPLES = 20;

export function TuneView() {
  const preview = usePreview();
  if (!isRestored.value) return null;
  return (
    <div class="page tune" onDragOver={claimFiles} onDrop={onDrop}>
      <p class="muted">{t.introduction}</p>
      <ModelStatus />
      <ExamplesCard preview={preview} />
      <MethodCard />
      <TrainingCard hasExamples={!!preview.value} />
      {run.value?.result && <ResultCard run={run.value} preview={preview.value} />}
    </div>
  );
}

/** The chosen examples, as the current run reads them or as a new one would. */
function usePreview(): QueryResult<Preview> {
  const chosen = dataset.value;
  const { maxLength, template, thinking } = run.value?.settings ?? tuneSettings.value;
  const query: Query<Preview> = (client, signal) =>
    client.previewExamples({
      examples: examplesOf(chosen!),
      maxLength,
      template,
      thinking,
      count: SHOWN_EXAMPLES,
      signal,
    });
  return useEngineQuery(chosen ? query : undefined, [chosen, maxLength, template, thinking]);
}

/** Takes a drag of files for this view, so that the page does not open them as a model. */
function claimFiles(event: DragEvent): DataTransfer | undefined {
  if (!event.dataTransfer?.types.includes("Files")) return undefined;
  event.preventDefault();
  return event.dataTransfer;
}

function onDrop(event: DragEvent): void {
  const dropped = claimFiles(event);
  if (!dropped) return;
  const name = dropped.files[0]?.name ?? "";
  readDrop(dropped).then(openExampleFiles, () => notify(t.unreadable(name), { kind: "error" }));
}
