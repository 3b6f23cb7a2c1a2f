// The Tune view: examples, method, training and result, a card for each.
import type { Preview } from "rwkv-web";
import { useDroppedFiles } from "../files/receivers.js";
import { ModelStatus } from "../models/index.js";
import { tuneSettings } from "./choices.js";
import { dataset, isRestored, run } from "./current-run.js";
import { examplesOf } from "./dataset.js";
import { EXAMPLE_FILES, ExamplesCard } from "./examples-card.js";
import { MethodCard } from "./method-card.js";
import { ResultCard } from "./result-card.js";
import { t } from "./strings.js";
import { TrainingCard } from "./training-card.js";
import { type Query, type QueryResult, useEngineQuery } from "./use-engine-query.js";
import "./tune.css";

const SHOWN_EXAMPLES = 20;

export function TuneView() {
  const preview = usePreview();
  useDroppedFiles(EXAMPLE_FILES);
  if (!isRestored.value) return null;
  return (
    <div class="page tune">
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
