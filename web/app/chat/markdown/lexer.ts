// Markdown as models write it. Where the standard would drop or join what was written, this departs.
import { Marked, type Token, Tokenizer, type TokenizerObject } from "marked";
import cjkFriendly from "marked-cjk-friendly";
import { readTable } from "./tables.js";
import { TEX } from "./tex.js";

/** Chinese has no space after an address. Its words belong to one only as a whole part of it. */
const ADDRESS = /^(?:https?:\/\/|ftp:\/\/|www\.)(?:[!-~\p{sc=Latin}]|(?<=[/=#_])\p{L}+)+/iu;

/** `false` leaves a rule to the tokenizer below, and `undefined` turns it off. */
const tokenizer: TokenizerObject = {
  table: readTable,
  // "[1]: Smith" would vanish.
  def: () => undefined,
  // "3~5 or 7~10" is two ranges.
  del: (source) => (source.startsWith("~~") ? false : undefined),
  // "2*3*4" is a product.
  emStrong: (source, _, before = "") =>
    /^\*+[\w(]/.test(source) && /[a-z\d)]/i.test(before) ? undefined : false,
  url(source) {
    const address = ADDRESS.exec(source)?.[0];
    return address ? Tokenizer.prototype.url.call(this, address) : false;
  },
};

const marked = new Marked(cjkFriendly(), { gfm: true, breaks: true, extensions: TEX, tokenizer });

export function lex(text: string): Token[] {
  return marked.lexer(text);
}
