// What the user has changed about replies. Whatever is unset is left to the model's defaults.
import { computed, type Signal } from "@preact/signals";
import type { ChatOptions } from "rwkv-web";
import { FACTS } from "../session/facts.js";
import { info } from "../session/index.js";
import { siteDefaults } from "../session/site.js";
import { oneOf, preference, type Reader, text } from "./preference.js";

export interface Range {
  min: number;
  max: number;
  whole?: boolean;
  /** The part of the range that is worth a slider. */
  slider?: [min: number, max: number, step: number];
}

export const SAMPLING = {
  temperature: { min: 0, max: 10, slider: [0, 2, 0.05] },
  top_p: { min: 0, max: 1, slider: [0, 1, 0.05] },
  presence_penalty: { min: -100, max: 100, slider: [0, 4, 0.1] },
  frequency_penalty: { min: -100, max: 100, slider: [0, 2, 0.05] },
  penalty_decay: { min: 0, max: 1, slider: [0.9, 1, 0.001] },
  repetition_penalty: { min: 0.01, max: 100, slider: [1, 2, 0.01] },
  top_k: { min: 0, max: 1_000_000, whole: true, slider: [0, 200, 1] },
  min_p: { min: 0, max: 1, slider: [0, 1, 0.01] },
} satisfies Record<string, Range>;

export const MAX_TOKENS: Range = { min: 1, max: FACTS.maxTokens, whole: true };
export const SEED: Range = { min: 0, max: 2 ** 32 - 1, whole: true };
export const STATE_MEGABYTES: Range = { min: 0, max: 100_000 };

export type SamplingName = keyof typeof SAMPLING;
export type Sampling = Partial<Record<SamplingName, number>>;
export const SAMPLING_NAMES = Object.keys(SAMPLING) as SamplingName[];

const CHAT = Object.fromEntries(
  SAMPLING_NAMES.map((name) => [name, FACTS.chatDefaults[name]]),
) as Sampling;

/** Chat and Creative are the figures that RWKV's authors publish. */
export const PRESETS = {
  model: {},
  chat: CHAT,
  creative: { ...CHAT, temperature: 0.6, top_p: 0.7, presence_penalty: 2, frequency_penalty: 0.2 },
  facts: { ...CHAT, temperature: 0.3, top_p: 0.3, presence_penalty: 0, frequency_penalty: 0 },
} satisfies Record<string, Sampling>;

export const TEMPLATES = ["chat", "world", "instruction"] as const;
export const THINKING = ["off", "quick", "full"] as const;

export function within({ min, max, whole }: Range): Reader<number> {
  return (value) =>
    typeof value === "number" && value >= min && value <= max && !(whole && value % 1)
      ? value
      : undefined;
}

const readSampling: Reader<Sampling> = (stored) =>
  Object.fromEntries(
    SAMPLING_NAMES.map((name) => [name, within(SAMPLING[name])(Object(stored)[name])]),
  );

function optional<Value>(name: string, read: Reader<Value>) {
  return preference<Value | undefined>(name, undefined, read);
}

export const sampling = preference<Sampling>("sampling", {}, readSampling);
export const maxTokens = optional("max-tokens", within(MAX_TOKENS));
export const seed = optional("seed", within(SEED));
export const template = optional("template", oneOf(TEMPLATES));
export const thinking = optional("thinking", oneOf(THINKING));
/** For new chats. While it is unset, the site's own applies. */
export const systemPrompt = optional("system", text);
/** One to a line, as it was typed. */
export const stopLines = preference("stop", "", text);
export const stateMegabytes = preference("state-megabytes", 500, within(STATE_MEGABYTES));

/** `\n` stands for a line break. */
export const stopTexts = computed(() =>
  stopLines.value
    .split("\n")
    .filter(Boolean)
    .map((line) => line.replace(/\\([n\\])/g, (_, letter) => (letter === "n" ? "\n" : "\\"))),
);

/** Returns every choice about replies to the model's or the site's, and gives the way back. */
export function resetReplies(): () => void {
  const optionals = [maxTokens, seed, template, thinking, systemPrompt];
  const all: Signal<unknown>[] = [sampling, stopLines, ...optionals];
  const before = all.map(({ value }) => value);
  [sampling.value, stopLines.value] = [{}, ""];
  for (const setting of optionals) setting.value = undefined;
  return () => all.forEach((setting, index) => (setting.value = before[index]));
}

/** For a request. Without any, the model's own apply. */
export const stop = computed(() => (stopTexts.value.length ? stopTexts.value : undefined));

/** The publisher's, where they are usable, over the checkpoint's. */
export const modelDefaults = computed<ChatOptions>(() => {
  const given = siteDefaults.value;
  const usable = Object.entries({
    ...readSampling(given),
    max_tokens: within(MAX_TOKENS)(given.max_tokens),
    template: oneOf(TEMPLATES)(given.template),
    thinking: oneOf(THINKING)(given.thinking),
  }).filter(([, value]) => value !== undefined);
  return { ...info.value?.defaults, ...Object.fromEntries(usable) };
});

/** The user's sampling over the model's, so that replies use what Settings shows. */
export const effectiveSampling = computed<Sampling>(() =>
  Object.fromEntries(
    SAMPLING_NAMES.map((name) => [
      name,
      sampling.value[name] ?? modelDefaults.value[name] ?? undefined,
    ]),
  ),
);
