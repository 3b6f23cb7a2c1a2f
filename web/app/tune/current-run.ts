// The current run and its examples. They live outside the view, so a run goes on behind others.
import { batch, computed, signal } from "@preact/signals";
import type { Engine, TuneRun, TuneStep } from "rwkv-web";
import { explainWarning } from "../errors/explain.js";
import { handleFailure } from "../session/generation.js";
import { engine, info } from "../session/index.js";
import { describeSetup } from "../session/description.js";
import { setupKey } from "../session/setup.js";
import { loaded, requestLora, requestState } from "../session/state.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { newId } from "../storage/ids.js";
import { notify } from "../ui/index.js";
import { choices, settingsForResume, tuneSettings } from "./choices.js";
import { readRecords, type Records, type Run, writeRecords } from "./database.js";
import { type Dataset, examplesOf } from "./dataset.js";
import { t, tuningControls } from "./strings.js";

/** With steps of up to 40 seconds, a closed tab then loses at most a minute. */
const SAVE_SECONDS = 20;

interface Training {
  controller: AbortController;
  isStopping?: boolean;
  lastStep?: TuneStep;
}

/** Whether the stored run has been read, or has been found to be unreadable. */
export const isRestored = signal(false);
export const dataset = signal<Dataset>();
export const run = signal<Run>();
/** Set while the engine works on the run. */
export const training = signal<Training>();
export const failure = signal<string>();
/** Whether the browser refused the last write. The run then lasts only as long as the tab. */
export const storageFailed = signal(false);

export const hasRun = computed(() => run.value !== undefined);
export const isTraining = computed(() => training.value !== undefined);

/** Whether the engine holds the model that the run began from, with nothing added. */
export const isRunModelLoaded = computed(
  () => !!engine.value && setupKey(loaded.value!.setup) === run.value?.model.key,
);

export const canResume = computed(() => {
  if (!run.value || !isRunModelLoaded.value) return false;
  const { steps, losses, result, advice } = run.value;
  const hasStepsLeft = losses.length < (choices.value.steps ?? steps);
  // One that was interrupted after its last step has still to give its result.
  return hasStepsLeft || (!result && !advice);
});

void restore();

// A change of model waits for the calls before it, so it must end the run.
engine.subscribe((client) => {
  if (!client) stopTraining();
});

addEventListener("beforeunload", (event) => {
  if (storageFailed.peek() && run.peek()) event.preventDefault();
});

export function chooseDataset(chosen: Dataset): void {
  batch(() => {
    dataset.value = chosen;
    failure.value = undefined;
  });
  void store({ chosen });
}

/** Begins a run, or resumes the current one. */
export async function startTraining(): Promise<void> {
  const client = engine.value;
  const examples = dataset.value;
  if (!client || !info.value || !examples || training.value) return;
  const started = run.value
    ? { ...run.value, settings: settingsForResume(run.value.settings) }
    : newRun();
  const controller = new AbortController();
  batch(() => {
    run.value = { ...started, result: undefined, advice: undefined };
    training.value = { controller };
    failure.value = undefined;
  });
  void store({ run: started, learning: examples });
  const wakeLock = navigator.wakeLock?.request().catch(() => undefined);

  const ended = await train(client, started, examples, controller.signal);
  const madeSteps = ended.losses.length > 0;
  if (!madeSteps && ended.advice) failure.value = explainWarning(ended.advice, tuningControls());
  await store(madeSteps ? { run: ended } : { run: undefined, learning: undefined }, ended.id);
  batch(() => {
    run.value = madeSteps ? ended : undefined;
    training.value = undefined;
  });
  void wakeLock?.then((lock) => lock?.release());
}

export function stopTraining(): void {
  const current = training.peek();
  if (!current) return;
  current.controller.abort();
  training.value = { ...current, isStopping: true };
}

/** Discards the run, and offers to undo that. */
export function discardRun(): void {
  const discarded = run.value;
  const examples = dataset.value;
  if (!discarded || training.value) return;
  batch(() => {
    run.value = undefined;
    failure.value = undefined;
  });
  void store({ run: undefined, learning: undefined, chosen: examples }, discarded.id);

  function undo() {
    if (training.value) return;
    batch(() => {
      run.value = discarded;
      dataset.value = examples;
    });
    void store({ run: discarded, learning: examples });
  }
  notify(t.discarded, { action: { label: t.undo, run: undo } });
}

function newRun(): Run {
  return {
    id: newId(),
    began: Date.now(),
    settings: tuneSettings.value,
    model: {
      title: describeSetup(loaded.value!.setup),
      key: setupKey(loaded.value!.setup),
      assistant: activeAssistantId.value,
    },
    steps: 0,
    losses: [],
    heldOutLosses: [],
  };
}

/** Has the engine tune. Gives the run as it ended or, after a failure, as it was last saved. */
async function train(client: Engine, started: Run, examples: Dataset, stop: AbortSignal) {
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
    void store({ run: lastSaved }, lastSaved.id);
  }

  try {
    const outcome = await client.tune({
      ...started.settings,
      examples: examplesOf(examples),
      state: requestState.value,
      lora: requestLora.value,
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

function showStep(step: TuneStep): void {
  const before = run.value!;
  const heldOutLosses = [...before.heldOutLosses];
  if (step.heldOutLoss !== null) heldOutLosses.push([step.step, step.heldOutLoss]);
  batch(() => {
    training.value = { ...training.value!, lastStep: step };
    run.value = {
      ...before,
      steps: step.steps,
      losses: [...before.losses, step.loss],
      heldOutLosses,
    };
  });
}

async function withOutcome(started: Run, outcome: TuneRun): Promise<Run> {
  const { steps, losses, heldOutLosses, saved, bestStep, message, messageParts, file } = outcome;
  // At step 0 the file would change nothing.
  const result = bestStep > 0 ? { bestStep, message, bytes: await file.arrayBuffer() } : undefined;
  const advice = messageParts ?? undefined;
  return { ...started, steps, losses, heldOutLosses, saved, result, advice };
}

async function restore(): Promise<void> {
  try {
    const stored = await readRecords();
    batch(() => {
      dataset.value = stored.dataset;
      run.value = stored.run;
    });
  } catch {
    storageFailed.value = true;
  }
  isRestored.value = true;
}

/** As `writeRecords`, but a failure is only noted. */
async function store(records: Partial<Records>, onlyForRun?: string): Promise<void> {
  try {
    await writeRecords(records, onlyForRun);
    storageFailed.value = false;
  } catch {
    storageFailed.value = true;
  }
}
