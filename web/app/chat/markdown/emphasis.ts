// Tells emphasis from the other uses of `*` and `_`: products, powers, wildcards and names.
import type { Tokenizer, TokenizerExtension, Tokens } from "marked";
import cjkFriendly from "marked-cjk-friendly";

/** CommonMark's rule, extended to text that has no spaces. */
const readStandardEmphasis = cjkFriendly().tokenizer!.emStrong!;

/** Italics must stand apart from their neighbours, which tells `*so*` from `2*3*4` and `长*宽*高`. */
const BEFORE_ITALICS = /^$|[\s_~([{"'“‘（「《【—–\-，。：；、！？:;,]/u;
const START_OF_ITALICS = /^[^\s.,/\\]/u; // `*.txt` is a wildcard.
const AFTER_ITALICS = /^$|[\s*_~)\]}"'”’）」》】—–\-，。：；、！？.,:;!?…<]/u;

/** Signs that a pair of `**` has joined two unrelated phrases. */
const PAST_THE_PHRASE = /[，；;\n]|, | [a-z]{2,} |[\s(（]$/;
/** Where `**` is a power. Each pattern is for the two characters around it. */
const POWER_PATTERNS = [/^[\w)][\w(]$/, /^\p{L}\d$/u];

/** A marked extension that keeps Python's special names, such as `__init__`, from turning bold. */
export const DUNDER_NAME: TokenizerExtension = {
  name: "dunder-name",
  level: "inline",
  tokenizer(source) {
    const name = /^__\w+__\b/.exec(source)?.[0];
    return name ? { type: "text", raw: name, text: name } : undefined;
  },
};

/** marked's `emStrong` rule: the emphasis that `source` starts with, if it is meant as such. */
export function readEmphasis(
  this: Tokenizer,
  source: string,
  maskedSource: string,
  before = "",
): Tokens.Em | Tokens.Strong | undefined {
  if (before === "*") return undefined; // The start of this run of asterisks was no emphasis.
  const token = readStandardEmphasis.call(this, source, maskedSource, before);
  if (!token) return undefined;
  const after = source.charAt(token.raw.length);

  if (source.startsWith("_")) return token; // The standard rule spares snake_case.
  if (token.type === "em") return isItalics(before, token.text, after) ? token : undefined;
  return isBold(before, token.text, after) ? token : undefined;
}

function isItalics(before: string, text: string, after: string): boolean {
  const isAlsoBold = text.startsWith("**"); // Three asterisks are never arithmetic.
  if (isAlsoBold) return true;
  return BEFORE_ITALICS.test(before) && START_OF_ITALICS.test(text) && AFTER_ITALICS.test(after);
}

/** Bold may touch its neighbours, as in `RWKV**7B**模型`, so only what starts as a power is doubted. */
function isBold(before: string, text: string, after: string): boolean {
  if (!isPower(before, text.charAt(0))) return true;
  if (isPower(text.slice(-1), after)) return false; // x**2 + y**2
  return !PAST_THE_PHRASE.test(text); // x**2, and **so**
}

function isPower(left: string, right: string): boolean {
  return POWER_PATTERNS.some((pattern) => pattern.test(left + right));
}
