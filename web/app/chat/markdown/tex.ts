// TeX in Markdown. $$…$$, \[…\] and environments are displayed, and $…$ and \(…\) are inline.
import type { TokenizerExtension } from "marked";

export interface MathToken {
  type: "math";
  raw: string;
  /** The TeX, without its delimiters. */
  text: string;
  display: boolean;
}

/** One pattern that matches any of these. */
function anyOf(...patterns: RegExp[]): string {
  return `(?:${patterns.map(({ source }) => source).join("|")})`;
}

const DISPLAY_FORMULA = anyOf(
  /\$\$(?<inDollars>(?:(?!\$\$)[^])+)\$\$/,
  /\\\[(?<inBrackets>(?:\\[^[\]]|[^\\])+)\\\]/,
  /\\begin(?<environment>\{[a-zA-Z]+\*?\})[^]*?\\end\k<environment>/,
);
const INLINE_FORMULA = anyOf(/\$(?<inDollars>(?:\\.|[^\\$\n`])+)\$/, /\\\((?<inBrackets>.+?)\\\)/);
/** An inline formula that may go on over a line break. Dollars are too common to be trusted so. */
const IN_PARENTHESES = /\\\((?:\\[^()]|[^\\])+\\\)/;
/** A fenced block, which may not have been closed yet, or a code span. */
const CODE = anyOf(/(?<fence>```+|~~~+)[^]*?(?:\k<fence>|$)/, /`[^`\n]+`/);

const STARTS_WITH_DISPLAY = new RegExp(`^ {0,3}${DISPLAY_FORMULA}`);
const STARTS_WITH_DISPLAY_BLOCK = new RegExp(`^ {0,3}${DISPLAY_FORMULA}[ \\t]*(?:\\n+|$)`);
const STARTS_WITH_INLINE = new RegExp(`^${INLINE_FORMULA}`);
const CODE_OR_FORMULA = new RegExp(`${CODE}|${DISPLAY_FORMULA}|${IN_PARENTHESES.source}`, "g");
/** Words between two price ranges, "$$ and $$", and a citation in escaped brackets, "\[1\]". */
const NO_FORMULA = /^(?:\$\$ \p{L}{3}[\p{L} ]*\$\$|\\\[(?:\d+|\p{L}{4,})\\\])$/u;

/** Stands in for a line break in a formula. It is a Unicode noncharacter, so no text has it. */
const HIDDEN_LINE_BREAK = "\ufdd1";

/** The marked extensions that find formulas. */
export const TEX_EXTENSIONS: TokenizerExtension[] = [
  {
    name: "math",
    level: "block",
    tokenizer: (source) => readFormula(STARTS_WITH_DISPLAY_BLOCK, source, true),
    // A paragraph ends where a line holds only the start of a displayed formula.
    start: (source) =>
      /\n {0,3}(?:\$\$|\\\[|\\begin\{[^\s\ufdd1]+)[ \t]*[\n\ufdd1]/.exec(source)?.index,
  },
  {
    name: "math",
    level: "inline",
    tokenizer: (source, earlierTokens) => readInlineFormula(source, earlierTokens.at(-1)?.raw),
    start: (source) => /\$|\\[([]|\\begin\{/.exec(source)?.index,
  },
];

/** The formula that `source` starts with, within a line. `before` is the text that precedes it. */
export function readInlineFormula(source: string, before = ""): MathToken | undefined {
  const displayed = readFormula(STARTS_WITH_DISPLAY, source, true);
  if (displayed) return displayed;
  const inline = readFormula(STARTS_WITH_INLINE, source, false);
  if (!inline || !source.startsWith("$")) return inline;
  const after = source.charAt(inline.raw.length);
  return isFormulaInDollars(before.slice(-1), inline.text, after) ? inline : undefined;
}

function readFormula(pattern: RegExp, source: string, display: boolean): MathToken | undefined {
  const match = pattern.exec(source);
  if (!match) return undefined;
  const [raw] = match;
  const { inDollars, inBrackets } = match.groups!;
  const text = inDollars ?? inBrackets ?? raw.trim();
  if (display && NO_FORMULA.test(raw.trim())) return undefined;
  return { type: "math", raw, text, display };
}

/** Tells `$x$` from money, "$5 or $6", and from variables, "$HOME/$USER". */
function isFormulaInDollars(before: string, text: string, after: string): boolean {
  const followsAnAmount = /\d/.test(before);
  const precedesAnAmountOrVariable = /[\dA-Z{]/.test(after);
  const followsACurrency = /[A-Z]/.test(before) && /^\d.* /.test(text); // US$5 and US$ 6
  if (followsAnAmount || followsACurrency || precedesAnAmountOrVariable) return false;
  // A suffix may follow a formula, as in "$n$th", but "$a.$b" is two variables.
  if (/[a-z]/.test(after) && !/[\w})]$/.test(text)) return false;
  if (text === text.trim()) return true;

  // "$ n = 2 $" is a formula. "5 $ to 6 $" has words, and "$ 5, $ 6" has a space at one end only.
  const isPaddedAtBothEnds = /^\s.*[^\s,.;:]\s+$/.test(text);
  return isPaddedAtBothEnds && looksLikeMaths(text);
}

function looksLikeMaths(text: string): boolean {
  const hasOperators = /[=<>^_\\]/.test(text);
  const hasWords = /[a-z]{2}|\p{sc=Han}/iu.test(text);
  return hasOperators || !hasWords;
}

/**
 * Makes each formula one line. Markdown finds its blocks first, and would take a formula's
 * line "+ 2" for a bullet, or its line "=" for the underline of a heading.
 */
export function hideFormulaLineBreaks(text: string): string {
  let result = "";
  let copiedUpTo = 0;
  for (const { 0: found, index } of text.matchAll(CODE_OR_FORMULA)) {
    const isCode = /^[`~]/.test(found);
    const spansParagraphs = /\n\s*\n/.test(found);
    if (isCode || spansParagraphs || !found.includes("\n") || !looksLikeMaths(found)) continue;

    const lineStart = text.slice(text.lastIndexOf("\n", index) + 1, index).trimStart();
    if (lineStart.startsWith("|")) continue; // In a table, "$$" is a price range.
    const lineBreak = lineStart.startsWith(">") ? /\n[ >]*/g : /\n/g;
    result += text.slice(copiedUpTo, index) + found.replace(lineBreak, HIDDEN_LINE_BREAK);
    copiedUpTo = index + found.length;
  }
  return result + text.slice(copiedUpTo);
}

/** Undoes `hideFormulaLineBreaks`. */
export function restoreLineBreaks(text: string): string {
  return text.replaceAll(HIDDEN_LINE_BREAK, "\n");
}
