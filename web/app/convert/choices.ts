// What the visitor has chosen, and the converter's options that follow from it.
import { computed, signal } from "@preact/signals";
import type { ConvertFormat, ConvertOptions, ConvertType, Quant } from "rwkv-web";

const FLOATS = ["f16", "bf16", "f32"] as const;

/** The first of `types` is the default, and "" keeps the input's. */
export const FORMATS: Record<
  ConvertFormat,
  { ending: string; types?: readonly (ConvertType | "")[] }
> = {
  st: { ending: ".st" },
  gguf: { ending: ".gguf", types: ["f16", "q8_0", "q4_0", "bf16", "f32"] },
  pth: { ending: ".pth", types: ["", ...FLOATS] },
  safetensors: { ending: ".safetensors", types: ["", ...FLOATS] },
  fla: { ending: "", types: ["", ...FLOATS] },
  rwkv7c: { ending: ".bin" },
  saved: { ending: ".safetensors" },
  "st-0.6.8": { ending: ".st" },
};

export interface Choices {
  model: File[];
  to: ConvertFormat;
  dtype: ConvertType | "";
  quant: Quant;
  lora: File[];
  alpha?: number;
  /** Of pairs that the model's own file holds unmerged. */
  loraAlpha?: number;
  needsLoraAlpha?: boolean;
  state: File[];
  vocabulary: File[];
  padHead: boolean;
  writeTokenizer: boolean;
}

export const choices = signal<Choices>({
  model: [],
  to: "st",
  dtype: "",
  quant: "int8",
  lora: [],
  state: [],
  vocabulary: [],
  padHead: false,
  writeTokenizer: true,
});

export function takesVocabulary({ to, writeTokenizer }: Choices): boolean {
  return to === "gguf" || to === "saved" || (to === "rwkv7c" && writeTokenizer);
}

/** A choice that the format has no use for is kept, and left out here. */
export const options = computed<ConvertOptions>(() => {
  const { to, dtype, quant, lora, alpha, state, vocabulary, padHead } = choices.value;
  return {
    to,
    name: outputName(choices.value),
    dtype: dtype || undefined,
    quant: to === "saved" ? quant : undefined,
    lora: lora.length ? [{ source: lora, alpha }] : undefined,
    loraAlpha: choices.value.needsLoraAlpha ? choices.value.loraAlpha : undefined,
    state: state[0],
    tokenizer: takesVocabulary(choices.value) ? vocabulary[0] : undefined,
    padHead: padHead && to !== "saved",
    writeTokenizer: to === "rwkv7c" && choices.value.writeTokenizer,
  };
});

/** After the largest file, and never the name of an input. */
function outputName({ model, to, dtype, quant }: Choices): string {
  const largest = model.toSorted((a, b) => b.size - a.size)[0]?.name ?? "";
  const stem = largest.replace(/(-\d+-of-\d+)?\.[a-z]+$/i, "") || "model";
  const type = to === "saved" && quant !== "none" ? quant : dtype;
  const name = (suffix: string) => `${stem}${type && `-${type}`}${suffix}${FORMATS[to].ending}`;
  const taken = model.some((file) => file.name.toLowerCase() === name("").toLowerCase());
  return name(taken ? "-converted" : "");
}
