// The user's choices of how to tune. Whatever is unset is left to the engine's defaults.
import { computed } from "@preact/signals";
import type { TunedMatrix, TuneSettings } from "rwkv-web";
import { FACTS } from "../session/facts.js";
import { inUse } from "../options/in-use.js";
import { numberIn, oneOf, preference, type Range } from "../storage/preference.js";

const limits = FACTS.tuningLimits;

/** The numeric choices, each with its range. */
export const NUMBERS = {
  steps: { min: 1, max: limits.steps, whole: true },
  learningRate: { min: 1e-12, max: 1e30 },
  finalLearningRate: { min: 0, max: 1e30 },
  warmup: { min: 0, max: limits.steps, whole: true },
  clip: { min: 0, max: 1e6 },
  batch: { min: 1, max: limits.batch, whole: true },
  maxLength: { min: 2, max: limits.length, whole: true },
  heldOut: { min: 0, max: 0.9 },
  seed: { min: 0, max: 2 ** 32 - 1, whole: true },
  rank: { min: 1, max: limits.rank, whole: true },
  alpha: { min: 0.01, max: 1e6 },
  beta: { min: 1e-6, max: 1e3 },
  ordinaryLimit: { min: 0, max: 1e30 },
} satisfies Record<string, Range>;
export type NumberName = keyof typeof NUMBERS;

/** The choices that may change when a run is resumed. */
export const CHANGEABLE_ON_RESUME: readonly NumberName[] = [
  "steps",
  "learningRate",
  "finalLearningRate",
  "warmup",
  "clip",
];

export const METHODS = ["state", "lora"] as const;

export const MATRICES = {
  all: undefined,
  attention: ["att.receptance", "att.key", "att.value", "att.output"],
  ffn: ["ffn.key", "ffn.value"],
} satisfies Record<string, TunedMatrix[] | undefined>;
export const MATRIX_SETS = Object.keys(MATRICES) as (keyof typeof MATRICES)[];

export interface Choices extends Partial<Record<NumberName, number>> {
  method: (typeof METHODS)[number];
  matrices: keyof typeof MATRICES;
  /** Whether the examples that these choices were made for are pairs. */
  forPairs: boolean;
}

function readChoices(stored: unknown): Choices {
  const fields = Object(stored) as Record<string, unknown>;
  const numbers = Object.entries(NUMBERS).map(([name, range]) => [
    name,
    numberIn(range)(fields[name]),
  ]);
  return {
    ...Object.fromEntries(numbers),
    method: oneOf(METHODS)(fields.method) ?? "state",
    matrices: oneOf(MATRIX_SETS)(fields.matrices) ?? "all",
    forPairs: fields.forPairs === true,
  };
}

export const choices = preference("tuning", readChoices({}), readChoices);

/** A rate that suits one way of tuning can be a thousand times too high for another, so it is cleared. */
export function updateChoices(changes: Partial<Choices>): void {
  const before = choices.value;
  const after = { ...before, ...changes };
  if (after.method !== before.method || after.forPairs !== before.forPairs) {
    after.learningRate = undefined;
    after.finalLearningRate = undefined;
  }
  choices.value = after;
}

/** The choices as the engine takes them, with the system prompt and the format that chats use. */
export const tuneSettings = computed(() => {
  const { rank, alpha, matrices, beta, ordinaryLimit, forPairs, ...others } = choices.value;
  const heldOut = others.heldOut ?? true;
  const { system, format } = inUse.value ?? {};
  let settings: TuneSettings = { ...others, heldOut, ...format, system: system || undefined };
  if (forPairs) settings = { ...settings, beta, ordinaryLimit };
  if (others.method === "lora")
    settings = { ...settings, rank, alpha, matrices: MATRICES[matrices] };
  return settings;
});

/** A run's settings, with the present value of each choice that may change. */
export function settingsForResume(original: TuneSettings): TuneSettings {
  const settings = { ...original };
  for (const name of CHANGEABLE_ON_RESUME) settings[name] = choices.value[name];
  return settings;
}
