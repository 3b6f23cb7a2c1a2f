// Markdown as models write it. Standard Markdown drops every character that could be markup. Here a
// character is markup only where it can hardly be anything else, and in any doubt it is shown.
import { Marked, type Token, Tokenizer, type TokenizerObject } from "marked";
import cjkFriendly from "marked-cjk-friendly";
import { LITERAL_BACKSLASH } from "./backslashes.js";
import { LITERAL_MARKERS, readEmphasis } from "./emphasis.js";
import { readTable } from "./tables.js";
import { hideFormulaLineBreaks, restoreLineBreaks, TEX_EXTENSIONS } from "./tex.js";

/**
 * A bare URL. Chinese puts no space after one, so letters of other scripts belong to it only
 * directly after `/`, `=`, `#` or `_`.
 */
const BARE_URL = /^(?:https?:\/\/|ftp:\/\/|www\.)(?:[!-~\p{sc=Latin}]|(?<=[/=#_])\p{L}+)+/iu;
/** The underline of a heading. A lone `=` or `-` is more likely part of an equation. */
const HEADING_UNDERLINE = /\n {0,3}(?:={3,}|-{3,})\s*$/;
/** A line that goes on with a sum. A bullet in its place would take the sign away. */
const ADDEND = /^ *\+ (?!.*(?:[a-z]{3}|\p{sc=Han}))/iu;
/** A line that starts with a comparison, a face or Python's prompt, and is no quotation. */
const NOT_A_QUOTE = /^ *(?:>[=_]|>>> )/;
/** Backticks typed for apostrophes, as in "it`s what he`s". */
const APOSTROPHES = /^`(?:[dmst]|ll|re|ve) [^`]*[a-z]`(?:[dmst]|ll|re|ve)\b/i;

/** What a rule returns to hand over to marked's own, or to say that the text is no such markup. */
const USE_STANDARD_RULE = false;
const NOT_MARKUP = undefined;

const tokenizer: TokenizerObject = {
  table: readTable,
  emStrong: readEmphasis,
  // A link's definition is never shown, so the footnote "[1]: Smith" would vanish.
  def: () => NOT_MARKUP,
  // Striking through takes two tildes: "3~5 or 7~10" is two ranges.
  del: (source) => (source.startsWith("~~") ? USE_STANDARD_RULE : NOT_MARKUP),
  list: (source) => (ADDEND.test(source) ? NOT_MARKUP : USE_STANDARD_RULE),
  blockquote: (source) => (NOT_A_QUOTE.test(source) ? NOT_MARKUP : USE_STANDARD_RULE),
  codespan: (source) => (APOSTROPHES.test(source) ? NOT_MARKUP : USE_STANDARD_RULE),
  lheading(source) {
    const heading = this.rules.block.lheading.exec(source)?.[0];
    return heading && HEADING_UNDERLINE.test(heading) ? USE_STANDARD_RULE : NOT_MARKUP;
  },
  url(source) {
    const url = BARE_URL.exec(source)?.[0];
    return url ? Tokenizer.prototype.url.call(this, url) : USE_STANDARD_RULE;
  },
};

const marked = new Marked(cjkFriendly(), {
  gfm: true,
  breaks: true,
  extensions: [LITERAL_MARKERS, LITERAL_BACKSLASH, ...TEX_EXTENSIONS], // Later ones are tried first.
  tokenizer,
});

/** The blocks of a Markdown text. Each holds its inline tokens. */
export function lex(text: string): Token[] {
  const blocks = marked.lexer(hideFormulaLineBreaks(text));
  void marked.walkTokens(blocks, (token) => {
    token.raw = restoreLineBreaks(token.raw);
    if ("text" in token) token.text = restoreLineBreaks(token.text);
  });
  return blocks;
}
