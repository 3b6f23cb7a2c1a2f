// What the visitor has chosen, and the converter's options that follow from it.
import { computed, signal } from "@preact/signals";
import type { ConvertFormat, ConvertOptions, ConvertType, Quant } from "rwkv-web";

const FLOATS = ["f16", "bf16", "f32"] as const;

/** A format's file ending, and its element types: the first is the default, and "" the input's. */
interface Format {
  ending: string;
  types?: readonly (ConvertType | "")[];
}

export const FORMATS: Record<ConvertFormat, Format> = {
  st: { ending: ".st" },
  gguf: { ending: ".gguf", types: ["f16", "q8_0", "q4_0", "bf16", "f32"] },
  pth: { ending: ".pth", types: ["", ...FLOATS] },
  safetensors: { ending: ".safetensors", types: ["", ...FLOATS] },
  fla: { ending: "", types: ["", ...FLOATS] },
  peft: { ending: "", types: ["", ...FLOATS] },
  rwkv7c: { ending: ".bin" },
  saved: { ending: ".safetensors" },
  "st-0.6.8": { ending: ".st" },
};

/** The values of the view's controls. */
export interface Choices {
  model: File[];
  to: ConvertFormat;
  dtype: ConvertType | "";
  quant: Quant;
  lora: File[];
  /** The alpha of `lora`. */
  alpha?: number;
  /** The alpha of pairs that the input holds: unmerged in a model, or an adapter's for peft. */
  loraAlpha?: number;
  needsLoraAlpha?: boolean;
  /** Absent until a file leaves its layout open, and then "" until one is chosen. */
  layout?: ConvertOptions["layout"] | "";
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

/** Whether the chosen output holds a vocabulary. */
export function takesVocabulary({ to, writeTokenizer }: Choices): boolean {
  return to === "gguf" || to === "saved" || (to === "rwkv7c" && writeTokenizer);
}

/** The converter's options. A choice that the format has no use for is left out. */
export const options = computed<ConvertOptions>(() => {
  const { to, dtype, quant, lora, alpha, state, vocabulary, padHead } = choices.value;
  return {
    to,
    name: outputName(choices.value),
    dtype: dtype || undefined,
    quant: to === "saved" ? quant : undefined,
    lora: lora.length ? [{ source: lora, alpha }] : undefined,
    loraAlpha: choices.value.needsLoraAlpha ? choices.value.loraAlpha : undefined,
    layout: choices.value.layout || undefined,
    state: state[0],
    tokenizer: takesVocabulary(choices.value) ? vocabulary[0] : undefined,
    padHead: padHead && to !== "saved",
    writeTokenizer: to === "rwkv7c" && choices.value.writeTokenizer,
  };
});

/** The result's name: that of the largest input, with the new type and ending. Never an input's. */
function outputName({ model, to, dtype, quant }: Choices): string {
  const largest = model.toSorted((a, b) => b.size - a.size)[0]?.name ?? "";
  const shardNumberAndEnding = /(-\d+-of-\d+)?\.[a-z]+$/i;
  let stem = largest.replace(shardNumberAndEnding, "") || "model";
  const type = to === "saved" && quant !== "none" ? quant : dtype;
  if (type) stem += `-${type}`;

  const { ending } = FORMATS[to];
  const isTaken = model.some((file) => file.name.toLowerCase() === (stem + ending).toLowerCase());
  return isTaken ? `${stem}-converted${ending}` : stem + ending;
}
