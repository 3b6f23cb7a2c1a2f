// Tells a Markdown escape, as in `snake\_case`, from a backslash in a path or a regular expression.
import type { Token, TokenizerExtension } from "marked";

/** An escape that a model has reason to write, since the character would otherwise be markup. */
const ESCAPE = /^\\[*_~$|`#]/;
/** Signs that a word's backslashes are its own. */
const LITERAL_WORDS = [
  /[a-z]:\\|^\.\.?\\|%\w+%\\/i, // The start of a path
  /\\\*\.|\w\\\$[a-z]/i, // A wildcard, or a folder such as $Recycle.Bin
  /\\[^*_~$|`#]|\\$/, // A backslash that is no such escape
  /¯\\/, // A shrug
];
/** A backslash, with the punctuation after it that standard Markdown would take as escaped. */
const BACKSLASH = /^\\[!-/:-@[-`{-~]?/;
const WORD_BREAK = /[\s，。；、]/;
/** How far a word is followed in each direction. */
const MAX_WORD_CHARACTERS = 200;

/** A marked extension that keeps each backslash which is not plainly an escape. */
export const LITERAL_BACKSLASH: TokenizerExtension = {
  name: "literal-backslash",
  level: "inline",
  tokenizer(source, earlierTokens) {
    const raw = BACKSLASH.exec(source)?.[0];
    if (!raw) return undefined;
    const word = surroundingWord(earlierTokens, source);
    const isEscape = ESCAPE.test(source) && !LITERAL_WORDS.some((pattern) => pattern.test(word));
    return isEscape ? undefined : { type: "escape", raw, text: raw };
  },
};

/** The word, or the path, in which `source` starts. */
function surroundingWord(earlierTokens: Token[], source: string): string {
  const recentTokens = earlierTokens.slice(-MAX_WORD_CHARACTERS);
  const before = recentTokens.map(({ raw }) => raw).join("");
  const start = before.slice(-MAX_WORD_CHARACTERS).split(WORD_BREAK).at(-1)!;
  const [end] = source.slice(0, MAX_WORD_CHARACTERS).split(WORD_BREAK);
  return start + end;
}
