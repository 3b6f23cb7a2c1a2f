// What a run will take, and how it is going.
import type { TuneEstimate } from "rwkv-web";
import { switchTo } from "../assistants/actions.js";
import { explainAdvice } from "../errors/advice.js";
import { formatBytes, formatDuration } from "../i18n/format.js";
import { applySetup } from "../models/index.js";
import { assistantName } from "../session/assistant-name.js";
import { describeSetup, partName } from "../session/description.js";
import { engine } from "../session/index.js";
import { fits } from "../session/memory.js";
import { asCopied, isGone, partsOf } from "../session/setup.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { Action } from "../ui/index.js";
import { choices } from "./choices.js";
import { failure, isTraining } from "./current-run.js";
import type { Run } from "./database.js";
import { LossPlot } from "./loss-plot.js";
import { PreferenceFigures } from "./preference-report.js";
import { lostStartState, startInUse } from "./result.js";
import { run, storageFailed } from "./stored-run.js";
import { t, tuningControls } from "./strings.js";
import type { QueryResult } from "./use-engine-query.js";

export function TrainingCard({ estimate }: { estimate: QueryResult<TuneEstimate> }) {
  const error = failure.value ?? estimate.error;
  if (!run.value && !estimate.value && !error) return null;
  return (
    <section class="card stack" aria-labelledby="tune-training">
      <h2 id="tune-training">{t.training}</h2>
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {run.value ? (
        <RunFigures run={run.value} />
      ) : (
        estimate.value && <Estimate {...estimate.value} />
      )}
    </section>
  );
}

function RunFigures({ run }: { run: Run }) {
  const needsOtherSetup = !isTraining.value && !!engine.value && !startInUse.value;
  return (
    <>
      {storageFailed.value && <p class="notice warning">{t.notStored}</p>}
      {adviceOn(run).map((text) => (
        <p class="notice warning" role="alert">
          {text}
        </p>
      ))}
      {run.preference && <PreferenceFigures run={run} report={run.preference} />}
      <LossPlot run={run} />
      {/* These come last, so that a phone shows them with the buttons that they disable. */}
      {needsOtherSetup && <OtherSetup {...run.model} />}
      {lostStartState.value && (
        <p class="notice">{t.startNotStored(partName(lostStartState.value))}</p>
      )}
    </>
  );
}

/** The engine's remarks on a run that has ended. */
function adviceOn({ advice, result }: Run): string[] {
  if (!advice) return result?.message ? [result.message] : [];
  // That the pairs are too few is said beside their plot, from the first step on.
  const others = advice.filter(({ reason }) => reason !== "too-few-pairs");
  return others.map((each) => explainAdvice(each, tuningControls()));
}

/** Says what the run began from, and offers the way back to that if there is one. */
function OtherSetup({ title, assistant, setup: stored }: Run["model"]) {
  const setup = stored && asCopied(stored);
  const id = existingAssistantId(assistant);
  if (id !== activeAssistantId.value) {
    return (
      <div class="notice row">
        <span class="grow">{t.otherAssistant(assistantName(id))}</span>
        <Action label={t.switchBack} run={() => switchTo(id)} />
      </div>
    );
  }
  const canRestore = setup && !partsOf(setup).some(isGone);
  if (!canRestore) return <p class="notice">{t.otherModel(title)}</p>;
  return (
    <div class="notice row">
      <span class="grow">{t.otherSetup(describeSetup(setup))}</span>
      <Action label={t.switchBack} run={() => applySetup(setup)} />
    </div>
  );
}

function Estimate({ seconds, memoryBytes, steps, batch, heldOut }: TuneEstimate) {
  const count = choices.value.forPairs ? t.pairCount : t.exampleCount;
  const figures = [
    [t.time, t.about(formatDuration(seconds))],
    [t.memory, formatBytes(memoryBytes)],
    [t.work, t.stepsOf(steps, batch)],
    [t.heldOut, heldOut > 0 ? count(heldOut) : t.none],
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
