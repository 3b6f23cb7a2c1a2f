import { explain } from "../errors/explain.js";
import { t } from "./strings.js";

/** A failure or a warning, naming this view's controls. */
export function explainHere(problem: unknown): string {
  return explain(problem, {
    to: t.format,
    dtype: t.type,
    quant: t.quant,
    lora: t.files.lora[0],
    alpha: t.alpha,
    loraAlpha: t.ownAlpha,
    state: t.files.state[0],
    tokenizer: t.files.vocabulary[0],
    padHead: t.flags.padHead[0],
    pad_head: t.flags.padHead[0], // as a warning spells it
    writeTokenizer: t.flags.writeTokenizer[0],
  });
}
