// What a run will take, how far it has come, and its buttons.
import type { TuneEstimate } from "rwkv-web";
import { switchTo } from "../assistants/actions.js";
import { explainWarning } from "../errors/explain.js";
import { formatBytes, formatDuration, joinDetails } from "../i18n/format.js";
import { assistantName } from "../session/assistant-name.js";
import { engine } from "../session/index.js";
import { fits } from "../session/memory.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { Action } from "../ui/action-button.js";
import { ignoreDoubleClick } from "../ui/index.js";
import { tuneSettings } from "./choices.js";
import * as current from "./current-run.js";
import type { Run } from "./database.js";
import { examplesOf } from "./dataset.js";
import { LossPlot } from "./loss-plot.js";
import { t, tuningControls } from "./strings.js";
import { type Query, type QueryResult, useEngineQuery } from "./use-engine-query.js";

/** `hasExamples` is whether the engine has read the chosen examples without an error. */
export function TrainingCard({ hasExamples }: { hasExamples: boolean }) {
  const run = current.run.value;
  const training = current.training.value;
  const estimate = useEstimate(hasExamples && !run);
  const error = current.failure.value ?? estimate.error;
  const isPaused = !!run && !training;
  return (
    <section class="card stack" aria-labelledby="tune-training">
      <h2 id="tune-training">{t.training}</h2>
      {estimate.value && !run && <Estimate {...estimate.value} />}
      {run && <LossPlot run={run} />}
      {training && (
        <progress aria-label={t.training} max={run?.steps} value={training.lastStep?.step} />
      )}
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {run && <Advice run={run} />}
      {run && current.storageFailed.value && <p class="notice warning">{t.notStored}</p>}
      {isPaused && engine.value && !current.isRunModelLoaded.value && <OtherModel {...run.model} />}
      <div class="row end">
        {/* Not a live region during training, or a screen reader would read out every step. */}
        <p class="small muted run-status" role={training ? undefined : "status"}>
          {run ? runStatus(run) : statusBeforeRun(hasExamples, estimate)}
        </p>
        {isPaused && (
          <button type="button" onClick={ignoreDoubleClick(current.discardRun)}>
            {t.startOver}
          </button>
        )}
        <MainButton key="main" canStart={!!estimate.value && !!engine.value} />
      </div>
    </section>
  );
}

function useEstimate(isWanted: boolean): QueryResult<TuneEstimate> {
  const dataset = current.dataset.value;
  const settings = tuneSettings.value;
  const query: Query<TuneEstimate> = (client, signal) =>
    client.estimateTuning({ ...settings, examples: examplesOf(dataset!), signal });
  return useEngineQuery(isWanted && dataset ? query : undefined, [dataset, settings]);
}

/** Start, Stop and Go on are one element, so that it keeps the focus. */
function MainButton({ canStart }: { canStart: boolean }) {
  const run = current.run.value;
  const training = current.training.value;
  if (training) {
    const onClick = ignoreDoubleClick(current.stopTraining);
    return (
      <button type="button" disabled={training.isStopping} onClick={onClick}>
        {t.stop}
      </button>
    );
  }
  return (
    <button
      type="button"
      class={run?.result ? "" : "primary"}
      disabled={run ? !current.canResume.value : !canStart}
      onClick={ignoreDoubleClick(current.startTraining)}
    >
      {run ? t.goOn : t.start}
    </button>
  );
}

/** The engine's words on a run that went wrong. One stored by version 0.1 has them as text only. */
function Advice({ run }: { run: Run }) {
  const text = run.advice ? explainWarning(run.advice, tuningControls()) : run.result?.message;
  if (!text) return null;
  return (
    <p class="notice warning" role="alert" lang="en">
      {text}
    </p>
  );
}

/** Says how to get back to the model that the run began from. */
function OtherModel({ title, assistant }: Run["model"]) {
  const id = existingAssistantId(assistant);
  if (id === activeAssistantId.value) return <p class="notice">{t.otherModel(title)}</p>;
  return (
    <div class="notice row">
      <span class="grow">{t.otherAssistant(assistantName(id))}</span>
      <Action label={t.switchBack} run={() => switchTo(id)} />
    </div>
  );
}

function statusBeforeRun(hasExamples: boolean, estimate: QueryResult<TuneEstimate>): string {
  if (!hasExamples) return t.chooseFirst;
  const isMeasuring = !estimate.value && !estimate.error && !current.failure.value;
  return isMeasuring ? t.measuring : "";
}

function runStatus(run: Run): string {
  const training = current.training.value;
  const step = t.step(run.losses.length, run.steps);
  if (!training) return joinDetails(step, outcomeOf(run));
  if (training.isStopping) return t.stopping;
  if (!training.lastStep) return t.starting;
  return joinDetails(step, t.left(formatDuration(training.lastStep.secondsLeft)));
}

function outcomeOf({ result, advice, losses, steps }: Run): string {
  if (!result) return advice ? t.noResult : t.interrupted;
  return losses.length < steps ? t.stopped : t.finished;
}

function Estimate({ seconds, memoryBytes, steps, batch, heldOut }: TuneEstimate) {
  const figures = [
    [t.time, t.about(formatDuration(seconds))],
    [t.memory, formatBytes(memoryBytes)],
    [t.work, t.stepsOf(steps, batch)],
    [t.heldOut, t.exampleCount(heldOut)],
  ];
  return (
    <>
      <dl class="estimate">
        {figures.map(([name, figure]) => (
          <div>
            <dt>{name}</dt>
            <dd>{figure}</dd>
          </div>
        ))}
      </dl>
      {!fits(memoryBytes) && <p class="notice warning">{t.tooMuchMemory}</p>}
    </>
  );
}
