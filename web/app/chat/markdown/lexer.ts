// Markdown with TeX: $$…$$ and \[…\] are displayed, $…$ and \(…\) stand in the line.
import { Marked, type Token, type TokenizerExtension } from "marked";

export interface MathToken {
  type: "math";
  raw: string;
  text: string;
  display: boolean;
}

const DISPLAY = /^ {0,3}(?:\$\$((?:(?!\$\$)[^])+)\$\$|\\\[((?:\\[^[\]]|[^\\])+)\\\])/;
// As in Pandoc, no space lies just inside a dollar and no digit follows: "$5 or $6" is money.
const INLINE = /^(?:\$(?!\s)((?:\\.|[^\\$\n`])+?)(?<!\s)\$(?!\d)|\\\((.+?)\\\))/;
const BLOCK = new RegExp(`${DISPLAY.source}[ \\t]*(?:\\n+|$)`);

function read(pattern: RegExp, source: string, display: boolean): MathToken | undefined {
  const match = pattern.exec(source);
  return match ? { type: "math", raw: match[0], text: match[1] ?? match[2]!, display } : undefined;
}

const extensions: TokenizerExtension[] = [
  {
    name: "math",
    level: "block",
    start: (source) => /\n {0,3}(?:\$\$|\\\[)[ \t]*\n/.exec(source)?.index,
    tokenizer: (source) => read(BLOCK, source, true),
  },
  {
    name: "math",
    level: "inline",
    start: (source) => /\$|\\[([]/.exec(source)?.index,
    tokenizer: (source) => read(DISPLAY, source, true) ?? read(INLINE, source, false),
  },
];

const marked = new Marked({ gfm: true, breaks: true, extensions });

export function lex(text: string): Token[] {
  return marked.lexer(text);
}
