// Tells a Markdown escape, as in `snake\_case`, from a backslash in a path or a regular expression.
import type { Token, TokenizerExtension } from "marked";

/** An escape that a model has reason to write, since the character would otherwise be markup. */
const ESCAPE = /^\\[*_~$|`#]/;
/** Signs of a path or a pattern: a drive, a wildcard, or a backslash that is no such escape. */
const PATH = /[a-z]:\\|\\\*\.|\\[^*_~$|`#]|\\$/i;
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
    const isEscape = ESCAPE.test(source) && !PATH.test(surroundingWord(earlierTokens, source));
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
