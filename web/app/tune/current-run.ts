// Starting, stopping and discarding a run. It goes on behind other views.
import { batch, computed, signal } from "@preact/signals";
import type { Engine, Preview, TuneEstimate, TuneRun, TuneStep } from "rwkv-web";
import { setupOf, switchTo } from "../assistants/actions.js";
import { explainAdvice } from "../errors/advice.js";
import { applySetup } from "../models/index.js";
import { type InUse, inUse } from "../options/in-use.js";
import { describeSetup } from "../session/description.js";
import { handleFailure } from "../session/generation.js";
import { engine } from "../session/index.js";
import { asStored } from "../session/setup.js";
import { isTuningElsewhere, withTuningLock } from "../session/tuning-lock.js";
import { existingAssistantId } from "../storage/assistant-settings.js";
import { newId } from "../storage/ids.js";
import { notify } from "../ui/index.js";
import { choices, settingsForResume, tuneSettings } from "./choices.js";
import { hasEnded, type Run } from "./database.js";
import { type Dataset, examplesOf } from "./dataset.js";
import { beganFrom, isResultInUse, lostStartState, startInUse } from "./result.js";
import { dataset, hasRun, replaceRun, run, saveRun } from "./stored-run.js";
import { t, tuningControls } from "./strings.js";

/** With steps of up to 40 seconds, a closed tab then loses at most a minute. */
const SAVE_SECONDS = 20;

interface Training {
  controller: AbortController;
  isStopping?: boolean;
  lastStep?: TuneStep;
}

/** Set while the engine works on the run for this tab. */
export const training = signal<Training>();
export const failure = signal<string>();

/** Whether this tab or another is training. */
export const isTraining = computed(() => training.value !== undefined || isTuningElsewhere.value);

export const canResume = computed(() => {
  if (!run.value || !startInUse.value || lostStartState.value || isTraining.value) return false;
  const { steps, losses } = run.value;
  const hasStepsLeft = losses.length < (choices.value.steps ?? steps);
  // One that was interrupted after its last step has still to give its result.
  return hasStepsLeft || !hasEnded(run.value);
});

// A change of model waits for the calls before it, so it must end the run. The user has agreed.
engine.subscribe((client) => {
  if (!client) stopTraining();
});

export async function chooseDataset(chosen: Dataset): Promise<void> {
  if (hasRun.value) return;
  failure.value = undefined;
  await replaceRun(undefined, chosen);
}

/** Begins a run on the chosen examples, from what is in use. */
export async function beginRun(preview: Preview, { steps }: TuneEstimate): Promise<void> {
  if (!inUse.value || hasRun.value) return;
  const { setup, key, assistantId } = inUse.value;
  await trainUnderLock({
    id: newId(),
    began: Date.now(),
    settings: tuneSettings.value,
    system: preview.system ?? undefined,
    model: { title: describeSetup(setup), key, assistant: assistantId, setup: asStored(setup) },
    steps,
    losses: [],
    heldOutLosses: [],
  });
}

/** Goes on with the current run. If its result is in use, that first comes off. */
export async function resumeRun(): Promise<void> {
  const paused = run.value;
  if (!paused || !canResume.value) return;
  if (isResultInUse.value) {
    if (!(await returnToStart(paused))) return;
    notify(t.resultTakenOff);
  }
  const hasChangedMeanwhile = run.value !== paused;
  if (hasChangedMeanwhile) return;
  await trainUnderLock({ ...paused, settings: settingsForResume(paused.settings) });
}

/** An assistant that was made of the result keeps it, if the run's own still has the start. */
function returnToStart(paused: Run): Promise<boolean> {
  const own = existingAssistantId(paused.model.assistant);
  if (beganFrom(paused, setupOf(own))) return switchTo(own);
  return applySetup(startInUse.value!);
}

export function stopTraining(): void {
  const current = training.peek();
  if (!current) return;
  current.controller.abort();
  training.value = { ...current, isStopping: true };
}

/** Discards the run, and offers to undo that. */
export async function discardRun(): Promise<void> {
  const discarded = run.value;
  const examples = dataset.value;
  const itsChoices = choices.value;
  if (!discarded || isTraining.value) return;
  failure.value = undefined;
  if (!(await replaceRun(undefined, examples))) return;

  async function undo() {
    if (hasRun.value || isTraining.value) notify(t.cannotUndo, { kind: "error" });
    // It goes on at the rate in the form, which may since have been set for another method.
    else if (await replaceRun(discarded, examples)) choices.value = itsChoices;
  }
  notify(t.discarded, { action: { label: t.undo, run: undo } });
}

async function trainUnderLock(started: Run): Promise<void> {
  const examples = dataset.value!;
  await withTuningLock(async () => {
    // An earlier result stays in the database until the first save, in case the tab closes.
    if (!(await replaceRun(started, examples))) return;
    const client = engine.value;
    const used = inUse.value;
    if (!client || !used || !beganFrom(started, used.setup)) return;

    const controller = new AbortController();
    batch(() => {
      run.value = { ...started, result: undefined, advice: undefined };
      training.value = { controller };
      failure.value = undefined;
    });
    const wakeLock = navigator.wakeLock?.request().catch(() => undefined);
    await finish(await train(client, used, started, controller.signal));
    void wakeLock?.then((lock) => lock?.release());
  });
}

/** Stores a run that has ended. One that made no step is dropped, with the reason as a failure. */
async function finish(ended: Run): Promise<void> {
  const madeSteps = ended.losses.length > 0;
  if (madeSteps) {
    await saveRun(ended);
  } else {
    const [advice] = ended.advice ?? [];
    if (advice) failure.value = explainAdvice(advice, tuningControls());
    await replaceRun(undefined, dataset.value);
  }
  batch(() => {
    if (madeSteps) run.value = ended;
    training.value = undefined;
  });
}

/** Has the engine tune. Gives the run as it ended or, after a failure, as it was last saved. */
async function train(client: Engine, used: InUse, started: Run, stop: AbortSignal): Promise<Run> {
  let lastSaved = started;
  let newProgress: Uint8Array | undefined;

  // The engine hands over its progress just before it reports the step that this includes.
  function onSave(progress: Uint8Array) {
    newProgress = progress;
  }

  function onStep(step: TuneStep) {
    showStep(step);
    if (!newProgress) return;
    lastSaved = { ...run.value!, saved: newProgress };
    newProgress = undefined;
    void saveRun(lastSaved);
  }

  try {
    const outcome = await client.tune({
      ...started.settings,
      ...used.start,
      examples: examplesOf(dataset.value!),
      resume: started.saved,
      saveEvery: SAVE_SECONDS,
      stop,
      onStep,
      onSave,
    });
    return await withOutcome(started, outcome);
  } catch (error) {
    failure.value = handleFailure(error, tuningControls());
    return lastSaved;
  }
}

/** Adds a step to the plot. One that comes again, after the engine's tab closed, replaces the rest. */
function showStep(step: TuneStep): void {
  const before = run.value!;
  const heldOutLosses = before.heldOutLosses.filter(([measuredAt]) => measuredAt < step.step);
  if (step.heldOutLoss !== null) heldOutLosses.push([step.step, step.heldOutLoss]);
  batch(() => {
    training.value = { ...training.value!, lastStep: step };
    run.value = {
      ...before,
      steps: step.steps,
      losses: [...before.losses.slice(0, step.step - 1), step.loss],
      heldOutLosses,
      preference: step.preference ?? undefined,
    };
  });
}

async function withOutcome(started: Run, outcome: TuneRun): Promise<Run> {
  const { steps, losses, heldOutLosses, saved, bestStep, advice, file } = outcome;
  // At step 0 the file would change nothing.
  const result = bestStep > 0 ? { bestStep, bytes: await file.arrayBuffer() } : undefined;
  const preference = outcome.preference ?? undefined;
  return { ...started, steps, losses, heldOutLosses, preference, saved, result, advice };
}
