// How to tune. Whatever is unset is left to the engine's defaults.
import { computed } from "@preact/signals";
import type { TunedMatrix, TuneSettings } from "rwkv-web";
import { FACTS } from "../session/facts.js";
import { chatFormat } from "../options/reply-options.js";
import { numberIn, oneOf, preference, type Range } from "../storage/preference.js";

const { steps, batch, rank, length } = FACTS.tuningLimits;

export const NUMBERS = {
  steps: { min: 1, max: steps, whole: true },
  learningRate: { min: 1e-12, max: 1e30 },
  finalLearningRate: { min: 0, max: 1e30 },
  warmup: { min: 0, max: steps, whole: true },
  clip: { min: 0, max: 1e6 },
  batch: { min: 1, max: batch, whole: true },
  maxLength: { min: 2, max: length, whole: true },
  heldOut: { min: 0, max: 0.9 },
  seed: { min: 0, max: 2 ** 32 - 1, whole: true },
  rank: { min: 1, max: rank, whole: true },
  alpha: { min: 0.01, max: 1e6 },
} satisfies Record<string, Range>;
export type NumberName = keyof typeof NUMBERS;

/** These may change when a run goes on. */
export const FREE: readonly NumberName[] = [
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
}

function read(stored: unknown): Choices {
  const fields = Object(stored) as Record<string, unknown>;
  const numbers = Object.entries(NUMBERS).map(([name, range]) => [
    name,
    numberIn(range)(fields[name]),
  ]);
  return {
    ...Object.fromEntries(numbers),
    method: oneOf(METHODS)(fields.method) ?? "state",
    matrices: oneOf(MATRIX_SETS)(fields.matrices) ?? "all",
  };
}

export const choices = preference("tuning", read({}), read);

export function choose(changes: Partial<Choices>): void {
  choices.value = { ...choices.value, ...changes };
}

/** Chats are written as the chat writes them. */
export const settings = computed<TuneSettings>(() => {
  const { rank, alpha, matrices, ...rest } = choices.value;
  const ofLora = rest.method === "lora" && { rank, alpha, matrices: MATRICES[matrices] };
  return { ...rest, ...ofLora, heldOut: rest.heldOut ?? true, ...chatFormat.value };
});

/** The settings that a run began with, and what has been changed of those that may be. */
export function goingOn(began: TuneSettings): TuneSettings {
  return { ...began, ...Object.fromEntries(FREE.map((name) => [name, choices.value[name]])) };
}
