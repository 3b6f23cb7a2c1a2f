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

/** A marker that stands for itself, with its neighbours: `(*)`, `"*"`, `-_-`, or a glob's folders. */
const ENCLOSED_MARKER = /^(?:\([*_]+\)|\[[*_]+\]|(["'/^-])[*_]+\1|>_<)/;
/** Underscores mark words. Around anything else they belong to a name or a face. */
const WORDS_IN_UNDERSCORES = /^[\p{L}\p{N}*"“][^_]*$/u;
/** Python's special names, a blank to fill in, and a mask as in a phone number's `138****1234`. */
const NEVER_EMPHASIS = /^(?:__\w+__\b|_{4,}|\*{4,})/;

/** A marked extension that keeps whole the runs of `*` and `_` that are no markers. */
export const LITERAL_MARKERS: TokenizerExtension = {
  name: "literal-markers",
  level: "inline",
  tokenizer(source, earlierTokens) {
    const markers = /^[*_]+/.exec(source)?.[0];
    if (!markers) return undefined;
    const before = earlierTokens.at(-1)?.raw.slice(-1) ?? "";
    const isEnclosed = ENCLOSED_MARKER.test(before + markers + source.charAt(markers.length));
    const raw = isEnclosed ? markers : NEVER_EMPHASIS.exec(source)?.[0];
    return raw ? { type: "text", raw, text: raw } : undefined;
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

  const closer = token.text.slice(-1) + source.slice(token.raw.length - markerLength(token));
  if (ENCLOSED_MARKER.test(closer)) return undefined;
  if (source.startsWith("_") && !WORDS_IN_UNDERSCORES.test(token.text)) return undefined;
  if (token.type === "em") return isItalics(before, token.text, after) ? token : undefined;
  return isBold(before, token.text, after) ? token : undefined;
}

function markerLength({ raw, text }: Tokens.Em | Tokens.Strong): number {
  return (raw.length - text.length) / 2;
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
