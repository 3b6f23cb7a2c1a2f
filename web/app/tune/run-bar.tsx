// The bar at the foot of the view, which is always in sight: a run's progress and its buttons.
import type { Preview, TuneEstimate } from "rwkv-web";
import { formatDuration, joinDetails } from "../i18n/format.js";
import { isTuningElsewhere } from "../session/tuning-lock.js";
import { ignoreDoubleClick } from "../ui/index.js";
import * as current from "./current-run.js";
import { hasEnded, type Run } from "./database.js";
import { hasExamples } from "./dataset.js";
import { dataset, run } from "./stored-run.js";
import { t } from "./strings.js";
import type { QueryResult } from "./use-engine-query.js";

interface Props {
  preview: QueryResult<Preview>;
  estimate: QueryResult<TuneEstimate>;
}

export function RunBar(props: Props) {
  const training = current.training.value;
  return (
    <div class="run-bar">
      {training && (
        <progress aria-label={t.training} max={run.value?.steps} value={training.lastStep?.step} />
      )}
      <div class="row end">
        {/* Not a live region during training, or a screen reader would read out every step. */}
        <p class="small muted run-status" role={training ? undefined : "status"}>
          {run.value ? runStatus(run.value) : statusBeforeRun(props)}
        </p>
        {run.value && !current.isTraining.value && (
          <button type="button" onClick={ignoreDoubleClick(current.discardRun)}>
            {t.startOver}
          </button>
        )}
        <MainButton key="main" {...props} />
      </div>
    </div>
  );
}

/** Start, Stop and Go on are one element, so that it keeps the focus. */
function MainButton({ preview, estimate }: Props) {
  const training = current.training.value;
  if (training) {
    const onClick = ignoreDoubleClick(current.stopTraining);
    return (
      <button type="button" aria-disabled={training.isStopping} onClick={onClick}>
        {t.stop}
      </button>
    );
  }
  if (run.value) {
    return (
      <button
        type="button"
        class={run.value.result ? "" : "primary"}
        disabled={!current.canResume.value}
        onClick={ignoreDoubleClick(current.resumeRun)}
      >
        {t.goOn}
      </button>
    );
  }
  return (
    <button
      type="button"
      class="primary"
      disabled={!preview.value || !estimate.value || current.isTraining.value}
      onClick={ignoreDoubleClick(() => current.beginRun(preview.value!, estimate.value!))}
    >
      {t.start}
    </button>
  );
}

function statusBeforeRun({ preview, estimate }: Props): string {
  const error = preview.error ?? estimate.error ?? current.failure.value;
  if (error) return t.cannotStart;
  if (estimate.value) return t.about(formatDuration(estimate.value.seconds));
  if (preview.value) return t.measuring;
  return hasExamples(dataset.value) ? t.reading : t.chooseFirst;
}

function runStatus(run: Run): string {
  const training = current.training.value;
  const step = t.step(run.losses.length, run.steps);
  if (training?.isStopping) return t.stopping;
  if (training?.lastStep) {
    return joinDetails(step, t.left(formatDuration(training.lastStep.secondsLeft)));
  }
  if (training) return t.starting;

  const hasSteps = run.losses.length > 0;
  if (isTuningElsewhere.value) return joinDetails(hasSteps && step, t.runningElsewhere);
  return hasSteps ? joinDetails(step, outcomeOf(run)) : t.interruptedAtStart;
}

function outcomeOf(run: Run): string {
  if (!hasEnded(run)) return t.interrupted;
  if (!run.result) return t.noResult;
  return run.losses.length < run.steps ? t.stopped : t.finished;
}
