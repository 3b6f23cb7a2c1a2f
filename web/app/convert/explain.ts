// The converter's errors and warnings, with this view's controls in place of its options.
import type { MessagePart } from "rwkv-web";
import { type Controls, explain, explainWarning } from "../errors/explain.js";
import { t } from "./strings.js";

export function explainError(error: unknown): string {
  return explain(error, controls());
}

export function explainConversionWarning(parts: readonly MessagePart[]): string {
  return explainWarning(parts, controls());
}

/** The label of each option's control, in the current language. */
function controls(): Controls {
  return {
    to: t.format,
    dtype: t.type,
    quant: t.quant,
    lora: t.files.lora.label,
    alpha: t.alpha,
    loraAlpha: t.ownAlpha,
    layout: t.layout.label,
    state: t.files.state.label,
    tokenizer: t.files.vocabulary.label,
    padHead: t.flags.padHead.label,
    writeTokenizer: t.flags.writeTokenizer.label,
  };
}
