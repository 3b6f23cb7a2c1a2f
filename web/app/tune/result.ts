// A run's result as a file and as a part of a setup, and how what is in use stands to the run.
import { computed } from "@preact/signals";
import type { ItemSpec } from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { inUse } from "../options/in-use.js";
import { additionsOf, partName } from "../session/description.js";
import {
  areSameSetup,
  asCopied,
  isGone,
  type Part,
  type Setup,
  setupKey,
  without,
} from "../session/setup.js";
import type { Run } from "./database.js";
import { shortName } from "./dataset.js";
import { dataset, run } from "./stored-run.js";

export interface Result {
  file: File;
  /** Its record for the library. */
  item: ItemSpec;
}

/** The current run's result, named by its examples, the time that the run began, and its step. */
export const result = computed<Result | undefined>(() => {
  if (!run.value?.result || !dataset.value) return undefined;
  const { id, began, settings, system, model } = run.value;
  const { bestStep, bytes } = run.value.result;
  const parts = [shortName(dataset.value), timeStamp(began), `step${bestStep}`, settings.method];
  const name = `${parts.join("-")}.pth`;
  const item: ItemSpec = {
    id: `tuned:${id}/${bestStep}`,
    kind: settings.method === "lora" ? "adapter" : "state",
    name,
    files: [{ name, bytes: bytes.byteLength }],
    tunedSystem: system,
    tunedOn: model.setup && requiredParts(model.setup, settings.method),
  };
  return { file: new File([bytes], name), item };
});

/** Such as "0314-0926", for 14 March at 9:26. */
function timeStamp(milliseconds: number): string {
  const date = new Date(milliseconds);
  const pad = (number: number) => String(number).padStart(2, "0");
  const day = pad(date.getMonth() + 1) + pad(date.getDate());
  return `${day}-${pad(date.getHours())}${pad(date.getMinutes())}`;
}

/** A setup with a result of this run in it. A LoRA goes on top, and a state replaces the state. */
export function withResult(setup: Setup, { settings }: Run, part: Part): Setup {
  if (settings.method !== "lora") return { ...setup, state: part };
  return { ...setup, lora: [...(setup.lora ?? []), { part }] };
}

/** What a run's result must be used with, besides the model: all that it does not replace. */
export function requiredParts(setup: Setup, method: Run["settings"]["method"]): Part[] {
  return additionsOf(method === "lora" ? setup : { lora: setup.lora });
}

/** The current run's result among the parts in use, whether or not it could be stored. */
const resultInUse = computed(() => {
  const item = result.value?.item;
  if (!item || !inUse.value) return undefined;
  const isResult = ({ id, name }: Part) => (id ? id === item.id : name === item.name);
  return additionsOf(inUse.value.setup).find(isResult);
});

/** Whether a run began from this setup. Its files may since have been picked again. */
export function beganFrom({ model }: Run, setup: Setup): boolean {
  // Two files without a copy are matched by name, so that one which was moved can still resume.
  if (setupKey(setup) === model.key) return true;
  return model.setup !== undefined && areSameSetup(model.setup, setup);
}

/** The setup that the current run began from, if that is in use, with or without the run's result. */
export const startInUse = computed<Setup | undefined>(() => {
  if (!run.value || !inUse.value) return undefined;
  const { setup } = inUse.value;
  if (beganFrom(run.value, setup)) return setup;

  const part = resultInUse.value;
  if (!part) return undefined;
  const start = without(setup, (other) => other === part);
  if (part === setup.state) start.state = startState(run.value, start);
  return beganFrom(run.value, start) ? start : undefined;
});

/** The state that a run began from. Version 0.1.0 stored only its id, at the end of the key. */
function startState({ model }: Run, withoutState: Setup): Part | undefined {
  if (model.setup) return asCopied(model.setup).state;
  const id = model.key.slice(setupKey(withoutState).length);
  if (!id) return undefined;
  const { name = id, layout } = findItem(id) ?? {};
  return { id, name, layout };
}

export const isResultInUse = computed(() => resultInUse.value !== undefined);

/** The state that the run began from, if the result has replaced it and it cannot be read again. */
export const lostStartState = computed<Part | undefined>(() => {
  const state = startInUse.value?.state;
  const isReplaced = state !== inUse.value?.setup.state;
  return state && isReplaced && isGone(state) ? state : undefined;
});

/** What a result is called now. It may have been renamed under Models. */
export function resultName({ item }: Result): string {
  return partName(item);
}

/** Why a run's result is of its step, unless that is simply the last. */
export function reasonForStep({ result, preference, losses, heldOutLosses }: Run) {
  const { bestStep } = result!;
  if (!preference) return heldOutLosses.some(([step]) => step === bestStep) ? "best" : undefined;
  if (bestStep === losses.length) return undefined;
  const lastMeasured = preference.measurements.at(-1)?.step;
  return bestStep === lastMeasured ? "lastMeasured" : "bestOnPairs";
}
