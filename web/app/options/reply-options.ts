// The options of replies. For each, the user's setting wins over the site's default, and that over
// the model's own.
import { computed, type Signal } from "@preact/signals";
import type { ChatOptions } from "rwkv-web";
import { FACTS } from "../session/facts.js";
import { info } from "../session/index.js";
import { isStarter } from "../session/description.js";
import { site, siteDefaults } from "../session/site.js";
import { activeAssistantId, assistantSetting } from "../storage/assistant-settings.js";
import { originWideSystemPrompt } from "../storage/migrations.js";
import {
  numberIn,
  oneOf,
  type Parser,
  preference,
  type Range,
  SITE,
  text,
} from "../storage/preference.js";
import { parseSampling, type Sampling, SAMPLING_NAMES } from "./sampling.js";
import { formatStopLines, parseStopLines } from "./stop-texts.js";

/** The engine also takes 0, which only reads the prompt. */
export const MAX_TOKENS_RANGE: Range = { ...FACTS.parameterRanges.max_tokens!, min: 1 };
/** The engine takes 64 bits, which a JavaScript number cannot hold. */
export const SEED_RANGE: Range = { min: 0, max: 2 ** 32 - 1, whole: true };
export const TEMPLATES = FACTS.templates;
export const THINKING_MODES = FACTS.thinkingModes;

const parseMaxTokens = numberIn(MAX_TOKENS_RANGE);
const parseSeed = numberIn(SEED_RANGE);
const parseTemplate = oneOf(TEMPLATES);
const parseThinking = oneOf(THINKING_MODES);

// The user's settings, of which each assistant has its own.

function optionalSetting<Value>(name: string, parse: Parser<Value>) {
  return assistantSetting<Value | undefined>(name, undefined, parse);
}

export const sampling = assistantSetting<Sampling>("sampling", {}, parseSampling);
export const maxTokens = optionalSetting("max-tokens", parseMaxTokens);
export const seed = optionalSetting("seed", parseSeed);
export const template = optionalSetting("template", parseTemplate);
export const thinking = optionalSetting("thinking", parseThinking);
/** The stop texts, as they were typed. */
export const stopLines = assistantSetting("stop", "", text);

/** The value of `systemPrompt` that leaves the choice to the site. An empty prompt is a choice. */
export const USE_SITE_SYSTEM = false;
type SystemPrompt = string | typeof USE_SITE_SYSTEM;

const parseSystem: Parser<SystemPrompt> = (stored) =>
  stored === USE_SITE_SYSTEM ? USE_SITE_SYSTEM : text(stored);

/** The system prompt for new chats. Unlike the other settings, each site has its own. */
export const systemPrompt = assistantSetting(
  "system",
  USE_SITE_SYSTEM,
  parseSystem,
  preference(`system:${SITE}`, originWideSystemPrompt() ?? USE_SITE_SYSTEM, parseSystem),
);

/** Clears all of the active assistant's settings above. Returns a function that undoes that. */
export function resetSettings(): () => void {
  const undoSteps: (() => void)[] = [];
  function reset<Value>(setting: Signal<Value>, value: Value) {
    const previous = setting.value;
    undoSteps.push(() => (setting.value = previous));
    setting.value = value;
  }

  const id = activeAssistantId.value;
  reset(sampling.of(id), {});
  reset(maxTokens.of(id), undefined);
  reset(seed.of(id), undefined);
  reset(template.of(id), undefined);
  reset(thinking.of(id), undefined);
  reset(stopLines.of(id), "");
  reset(systemPrompt.of(id), USE_SITE_SYSTEM);
  return () => undoSteps.forEach((undo) => undo());
}

/** An assistant's settings under the names of a request's options, for its exported file. */
export function exportSettings(assistantId: string): Record<string, unknown> {
  return {
    ...sampling.of(assistantId).value,
    max_tokens: maxTokens.of(assistantId).value,
    template: template.of(assistantId).value,
    thinking: thinking.of(assistantId).value,
    seed: seed.of(assistantId).value,
    stop: parseStopLines(stopLines.of(assistantId).value),
  };
}

/** The reverse of `exportSettings`. An option that is missing or unusable is left unset. */
export function importSettings(assistantId: string, options: Record<string, unknown>): void {
  const usable = usableSettings(options);
  sampling.of(assistantId).value = usable.sampling;
  maxTokens.of(assistantId).value = usable.maxTokens;
  template.of(assistantId).value = usable.template;
  thinking.of(assistantId).value = usable.thinking;
  seed.of(assistantId).value = usable.seed;
  stopLines.of(assistantId).value = usable.stopLines;
}

/** The settings that an import takes from these options. */
export function usableSettings(options: Record<string, unknown>) {
  return {
    sampling: parseSampling(options),
    maxTokens: parseMaxTokens(options.max_tokens),
    template: parseTemplate(options.template),
    thinking: parseThinking(options.thinking),
    seed: parseSeed(options.seed),
    stopLines: formatStopLines(options.stop),
  };
}

// What requests use.

/** What applies where the user has set nothing: the site's usable defaults over the model's. */
export const defaults = computed<ChatOptions>(() => {
  const published = siteDefaults.value;
  const parsed = {
    ...parseSampling(published),
    max_tokens: parseMaxTokens(published.max_tokens),
    template: parseTemplate(published.template),
    thinking: parseThinking(published.thinking),
  };
  const usable = Object.entries(parsed).filter(([, value]) => value !== undefined);
  return { ...info.value?.defaults, ...Object.fromEntries(usable) };
});

/** The system prompt that an assistant's new chats get. */
export function systemPromptOf(assistantId: string): string | undefined {
  const chosen = systemPrompt.of(assistantId).value;
  return chosen === USE_SITE_SYSTEM ? site.value.system : chosen;
}

/** The active assistant's system prompt for new chats, or empty. */
export const defaultSystem = computed(() => systemPromptOf(activeAssistantId.value) ?? "");

export const effectiveSampling = computed(() => {
  const effective: Sampling = {};
  for (const name of SAMPLING_NAMES) {
    effective[name] = sampling.value[name] ?? defaults.value[name] ?? undefined;
  }
  return effective;
});

/**
 * The sampling of replies that are to be compared. The starter's own is greedy and would make them
 * all the same, so it draws from its whole distribution, unless the user or the site says otherwise.
 */
export const comparisonSampling = computed<Sampling>(() => {
  if (!isStarter(info.value)) return effectiveSampling.value;
  const chosen = { ...parseSampling(siteDefaults.value), ...sampling.value };
  const { temperature = 1, top_p = 1 } = chosen;
  return { ...effectiveSampling.value, temperature, top_p };
});

export const effectiveMaxTokens = computed(() => maxTokens.value ?? defaults.value.max_tokens);

export const effectiveStops = computed(() =>
  parseStopLines(stopLines.value || formatStopLines(siteDefaults.value.stop)),
);

/**
 * Whether to offer thinking. Only RWKV-7 G1 models were trained for it, and a checkpoint does not
 * say whether it is one, so this goes by its version and its name.
 */
export const canThink = computed(() => {
  const model = info.value;
  if (!model) return false;
  const thinksByDefault = (defaults.value.thinking ?? "off") !== "off";
  if (thinksByDefault) return true;
  const predatesG1 = /world|pile/i.test(model.name) && !/g1/i.test(model.name);
  return model.version.startsWith("7") && !predatesG1 && !isStarter(model);
});

/** The options that decide how a chat is written out as text. */
export const chatFormat = computed(() => ({
  template: template.value ?? defaults.value.template,
  thinking: canThink.value ? (thinking.value ?? defaults.value.thinking) : "off",
}));
