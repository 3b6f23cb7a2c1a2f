// What the user has changed about replies. Whatever is unset is left to the model's defaults.
import { computed } from "@preact/signals";
import type { ChatOptions } from "rwkv-web";
import { FACTS } from "../session/facts.js";
import { info } from "../session/index.js";
import { site, siteDefaults } from "../session/site.js";
import { isStarter } from "../session/model-title.js";
import {
  activeAssistantId,
  type AssistantSetting,
  assistantSetting,
} from "../storage/assistant-settings.js";
import {
  numberIn,
  oneOf,
  preference,
  type Parser,
  type Range,
  SITE,
  text,
} from "../storage/preference.js";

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

export const TEMPLATES = ["chat", "world", "instruction", "flower"] as const;
export const THINKING = ["off", "quick", "full"] as const;

export const readSampling: Parser<Sampling> = (stored) =>
  Object.fromEntries(
    SAMPLING_NAMES.map((name) => [name, numberIn(SAMPLING[name])(Object(stored)[name])]),
  );

const readSystem: Parser<string | false> = (stored) => stored !== false && text(stored);

function optional<Value>(name: string, read: Parser<Value>) {
  return assistantSetting<Value | undefined>(name, undefined, read);
}

export const sampling = assistantSetting<Sampling>("sampling", {}, readSampling);
export const maxTokens = optional("max-tokens", numberIn(MAX_TOKENS));
export const seed = optional("seed", numberIn(SEED));
export const template = optional("template", oneOf(TEMPLATES));
export const thinking = optional("thinking", oneOf(THINKING));
/** The first release kept one for all the sites of an origin. It holds where none has been set. */
const sharedSystem = preference("system", false, readSystem).value;
const ownSystem = preference(`system:${SITE}`, sharedSystem, readSystem);
/** For new chats. While it is false, the site's own applies. */
export const systemPrompt = assistantSetting("system", false, readSystem, ownSystem);
/** The system prompt of a new chat: the user's, or else the site's. */
export const defaultSystem = computed(() =>
  systemPrompt.value === false ? (site.value.system ?? "") : systemPrompt.value,
);
/** One to a line, as it was typed. */
export const stopLines = assistantSetting("stop", "", text);
export const stateMegabytes = preference("state-megabytes", 500, numberIn(STATE_MEGABYTES));

/** `\n` stands for a line break. */
export function stopsIn(lines: string): string[] {
  const unescape = (_: string, letter: string) => (letter === "n" ? "\n" : "\\");
  return lines.split("\n").flatMap((line) => line.replace(/\\([n\\])/g, unescape) || []);
}

export function linesOf(stops: unknown): string {
  const texts = Array.isArray(stops) ? stops.flatMap((stop) => text(stop) ?? []) : [];
  return texts.map((stop) => stop.replaceAll("\\", "\\\\").replaceAll("\n", "\\n")).join("\n");
}

export const stopTexts = computed(() => stopsIn(stopLines.value));

/** Returns every choice about replies to the model's or the site's, and gives the way back. */
export function resetReplies(): () => void {
  const optionals = [maxTokens, seed, template, thinking];
  const settings: AssistantSetting<unknown>[] = [sampling, stopLines, systemPrompt, ...optionals];
  const all = settings.map((setting) => setting.of(activeAssistantId.value));
  const before = all.map(({ value }) => value);
  [sampling.value, stopLines.value, systemPrompt.value] = [{}, "", false];
  for (const setting of optionals) setting.value = undefined;
  return () => all.forEach((setting, index) => (setting.value = before[index]));
}

/** For a request. Without any, the site's apply. */
export const stop = computed(() => stopsIn(stopLines.value || linesOf(siteDefaults.value.stop)));

/** The publisher's, where they are usable, over the checkpoint's. */
export const modelDefaults = computed<ChatOptions>(() => {
  const given = siteDefaults.value;
  const usable = Object.entries({
    ...readSampling(given),
    max_tokens: numberIn(MAX_TOKENS)(given.max_tokens),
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

/** Only RWKV-7 G1 models were trained to think, and a checkpoint does not say whether it is one. */
export const canThink = computed(() => {
  const model = info.value;
  if (!model || (modelDefaults.value.thinking ?? "off") !== "off") return !!model;
  const isOlder = /world|pile/i.test(model.name) && !/g1/i.test(model.name);
  return model.version.startsWith("7") && !isOlder && !isStarter(model);
});

/** How a chat is written. */
export const chatFormat = computed(() => ({
  template: template.value ?? modelDefaults.value.template,
  thinking: canThink.value ? (thinking.value ?? modelDefaults.value.thinking) : "off",
}));
