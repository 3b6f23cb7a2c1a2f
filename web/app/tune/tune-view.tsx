// The Tune view: a card each for the start, the examples, the method, the training and the result.
import { useEffect, useRef } from "preact/hooks";
import type { Preview, TuneEstimate } from "rwkv-web";
import { useDroppedFiles } from "../files/receivers.js";
import { ModelStatus } from "../models/index.js";
import { inUse } from "../options/in-use.js";
import { choices, tuneSettings, updateChoices } from "./choices.js";
import { isTraining } from "./current-run.js";
import { examplesOf, hasExamples } from "./dataset.js";
import { EXAMPLE_FILES, ExamplesCard } from "./examples-card.js";
import { MethodCard } from "./method-card.js";
import { ResultCard } from "./result-card.js";
import { result } from "./result.js";
import { RunBar } from "./run-bar.js";
import { StartCard } from "./start-card.js";
import { dataset, hasRun, isRestored, run } from "./stored-run.js";
import { t } from "./strings.js";
import { TrainingCard } from "./training-card.js";
import { type Query, type QueryResult, useEngineQuery } from "./use-engine-query.js";
import "./tune.css";

const SHOWN_EXAMPLES = 20;

export function TuneView() {
  const preview = usePreview();
  const estimate = useEstimate(preview.value);
  const page = useRunInSight(!!preview.value);
  useDroppedFiles(EXAMPLE_FILES);
  if (!isRestored.value) return null;
  return (
    <div class="page tune" ref={page}>
      <p class="muted">{t.introduction}</p>
      <ModelStatus />
      <StartCard />
      <ExamplesCard preview={preview} />
      <MethodCard />
      <TrainingCard estimate={estimate} />
      {result.value && (
        <ResultCard
          key={result.value.item.id}
          run={run.value!}
          result={result.value}
          preview={preview.value}
        />
      )}
      <RunBar preview={preview} estimate={estimate} />
    </div>
  );
}

/** The chosen examples, as the current run reads them or as a new one would. */
function usePreview(): QueryResult<Preview> {
  const chosen = dataset.value;
  const { maxLength, template, thinking, system } = run.value?.settings ?? tuneSettings.value;
  const reading = { maxLength, template, thinking, system };
  const query: Query<Preview> = (client, signal) =>
    client.previewExamples({
      ...reading,
      examples: examplesOf(chosen!),
      count: SHOWN_EXAMPLES,
      signal,
    });
  const inputs = [chosen, ...Object.values(reading)];
  return useEngineQuery(hasExamples(chosen) ? query : undefined, inputs);
}

/** What a new run would take. It waits for the preview, which says whether the examples are pairs. */
function useEstimate(preview: Preview | undefined): QueryResult<TuneEstimate> {
  const isBeforeRun = preview !== undefined && !hasRun.value;
  const forPairs = (preview?.pairs ?? 0) > 0;
  const suitsChoices = forPairs === choices.value.forPairs;
  useEffect(() => {
    if (isBeforeRun && !suitsChoices) updateChoices({ forPairs });
  }, [isBeforeRun, forPairs]);

  const settings = tuneSettings.value;
  const query: Query<TuneEstimate> = (client, signal) =>
    client.estimateTuning({
      ...settings,
      ...inUse.value!.start,
      examples: examplesOf(dataset.value!),
      signal,
    });
  return useEngineQuery(isBeforeRun && suitsChoices ? query : undefined, [preview, settings]);
}

/**
 * Scrolls to the last card, which is the run's or its result's, when a run begins or ends.
 * It does so again when the page grows by the examples or by the plot of pairs.
 */
function useRunInSight(showsExamples: boolean) {
  const page = useRef<HTMLDivElement>(null);
  const hasPairPlot = run.value?.preference !== undefined;
  useEffect(() => {
    if (hasRun.value)
      page.current?.querySelector(":scope > section:last-of-type")?.scrollIntoView();
  }, [hasRun.value, isTraining.value, showsExamples, hasPairPlot]);
  return page;
}
