// The run in hand. It is kept here, so that it goes on while another view is shown.
import { batch, computed, signal } from "@preact/signals";
import type { TuneStep } from "rwkv-web";
import { handleFailure } from "../session/generation.js";
import { newId } from "../storage/ids.js";
import { engine, info } from "../session/index.js";
import { setupKey } from "../session/setup.js";
import { loaded, requestState } from "../session/state.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { modelTitle } from "../session/model-title.js";
import { notify } from "../ui/index.js";
import { choices, goingOn, settings } from "./choices.js";
import { type Dataset, examplesOf } from "./data.js";
import { readStored, type Run, write } from "./store.js";
import { controls, t } from "./strings.js";

/** With steps of up to 40 seconds, a closed tab then loses at most a minute. */
const SAVE_SECONDS = 20;

export const opened = signal(false);
export const data = signal<Dataset>();
export const run = signal<Run>();
export const running = signal<{ stop: AbortController; stopping?: boolean; last?: TuneStep }>();
export const failure = signal<string>();
export const unstored = signal(false);

/** Whether the engine holds the model that the run began from, with nothing added. */
export const onItsModel = computed(
  () => !!engine.value && setupKey(loaded.value!.setup) === run.value?.model.key,
);

export const stepsLeft = computed(() => {
  const { steps = 0, losses = [] } = run.value ?? {};
  return (choices.value.steps ?? steps) - losses.length;
});

void readStored()
  .then((stored) => batch(() => ([data.value, run.value] = [stored.data, stored.run])))
  .catch(() => (unstored.value = true))
  .finally(() => (opened.value = true));

// A change of model waits for the calls before it.
engine.subscribe((ready) => ready || stop());
addEventListener("beforeunload", (event) => {
  if (unstored.peek() && run.peek()) event.preventDefault();
});

/** Never fails: without storage, a run lasts as long as the page. */
function store(...what: Parameters<typeof write>): Promise<unknown> {
  return write(...what).then(
    () => (unstored.value = false),
    () => (unstored.value = true),
  );
}

export function chooseData(chosen: Dataset): void {
  batch(() => ([data.value, failure.value] = [chosen, undefined]));
  void store({ chosen });
}

export function stop(): void {
  const now = running.peek();
  if (!now) return;
  now.stop.abort();
  running.value = { ...now, stopping: true };
}

/** Begins a run, or goes on with the one that there is. */
export async function start(): Promise<void> {
  const [client, model, learning, before] = [engine.value, info.value, data.value, run.value];
  if (!client || !model || !learning || running.value) return;
  let kept: Run = before
    ? { ...before, settings: goingOn(before.settings) }
    : {
        ...{ id: newId(), began: Date.now(), steps: 0, losses: [], heldOutLosses: [] },
        settings: settings.value,
        model: {
          title: modelTitle(model),
          key: setupKey(loaded.value!.setup),
          assistant: activeAssistantId.value,
        },
      };
  const stopper = new AbortController();
  batch(() => {
    run.value = { ...kept, result: undefined };
    running.value = { stop: stopper };
    failure.value = undefined;
  });
  void store({ run: kept, learning });
  const awake = navigator.wakeLock?.request().catch(() => undefined);

  let saved: Uint8Array | undefined;
  function onStep(last: TuneStep) {
    const { losses, heldOutLosses, ...rest } = run.value!;
    const held: Run["heldOutLosses"] =
      last.heldOutLoss === null ? [] : [[last.step, last.heldOutLoss]];
    batch(() => {
      running.value = { ...running.value!, last };
      run.value = {
        ...{ ...rest, steps: last.steps },
        ...{ losses: [...losses, last.loss], heldOutLosses: [...heldOutLosses, ...held] },
      };
    });
    // A save is told of just before the step that it includes.
    if (saved) void store({ run: (kept = { ...run.value!, saved }) }, kept.id);
    saved = undefined;
  }

  try {
    const { file, bestStep, message, ...ended } = await client.tune({
      ...kept.settings,
      examples: examplesOf(learning),
      state: requestState.value,
      resume: kept.saved,
      saveEvery: SAVE_SECONDS,
      stop: stopper.signal,
      onStep,
      onSave: (bytes) => (saved = bytes),
    });
    const { steps, losses, heldOutLosses } = ended;
    const result = bestStep ? { bestStep, message, bytes: await file.arrayBuffer() } : undefined;
    kept = { ...kept, steps, losses, heldOutLosses, saved: ended.saved, result };
    if (!result && message) failure.value = handleFailure(new Error(message), controls());
  } catch (error) {
    failure.value = handleFailure(error, controls());
  }
  const learnt = kept.losses.length ? kept : undefined;
  await store(learnt ? { run: learnt } : { run: undefined, learning: undefined }, kept.id);
  batch(() => ([run.value, running.value] = [learnt, undefined]));
  void awake?.then((lock) => lock?.release());
}

export function startOver(): void {
  const [dropped, learning] = [run.value, data.value];
  if (!dropped || running.value) return;
  batch(() => ([run.value, failure.value] = [undefined, undefined]));
  void store({ run: undefined, learning: undefined, chosen: learning }, dropped.id);
  function undo() {
    if (running.value) return;
    batch(() => ([run.value, data.value] = [dropped, learning]));
    void store({ run: dropped, learning });
  }
  notify(t.dropped, { action: { label: t.undo, run: undo } });
}
