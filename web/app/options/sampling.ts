// The sampling options that the page offers, and its presets of them.
import { FACTS } from "../session/facts.js";
import { numberIn, type Range } from "../storage/preference.js";

/** Each option's slider, in the order of the fields in Settings. It covers the useful values. */
const SLIDERS = {
  temperature: [0, 2, 0.05],
  top_p: [0, 1, 0.05],
  presence_penalty: [0, 4, 0.1],
  frequency_penalty: [0, 2, 0.05],
  penalty_decay: [0.9, 1, 0.001],
  repetition_penalty: [1, 2, 0.01],
  top_k: [0, 200, 1],
  min_p: [0, 1, 0.01],
} satisfies Record<string, Range["slider"]>;

export type SamplingName = keyof typeof SLIDERS;
export type Sampling = Partial<Record<SamplingName, number>>;
export const SAMPLING_NAMES = Object.keys(SLIDERS) as SamplingName[];

/** The values that the engine accepts for an option, and the page's slider for it. */
export function samplingRange(name: SamplingName): Range {
  return { ...FACTS.parameterRanges[name]!, slider: SLIDERS[name] };
}

/** The usable sampling options in an object from storage or a file. */
export function parseSampling(stored: unknown): Sampling {
  const sampling: Sampling = {};
  for (const name of SAMPLING_NAMES) {
    const value = numberIn(samplingRange(name))(Object(stored)[name]);
    if (value !== undefined) sampling[name] = value;
  }
  return sampling;
}

const CHAT = parseSampling(FACTS.chatDefaults);

/** `model` sets nothing. `chat` and `creative` have the figures that RWKV's authors publish. */
export const PRESETS = {
  model: {},
  chat: CHAT,
  creative: { ...CHAT, temperature: 0.6, top_p: 0.7, presence_penalty: 2, frequency_penalty: 0.2 },
  facts: { ...CHAT, temperature: 0.3, top_p: 0.3, presence_penalty: 0, frequency_penalty: 0 },
} satisfies Record<string, Sampling>;

export type PresetName = keyof typeof PRESETS;
export const PRESET_NAMES = Object.keys(PRESETS) as PresetName[];

/** The preset that has exactly these values, if there is one. */
export function matchingPreset(sampling: Sampling): PresetName | undefined {
  return PRESET_NAMES.find((presetName) => {
    const preset: Sampling = PRESETS[presetName];
    return SAMPLING_NAMES.every((name) => preset[name] === sampling[name]);
  });
}
