// TeX in Markdown: $$…$$, \[…\] and environments are displayed, $…$ and \(…\) stand in the line.
import type { TokenizerExtension } from "marked";

export interface MathToken {
  type: "math";
  raw: string;
  text: string;
  display: boolean;
}

const DISPLAY =
  /^ {0,3}(?:\$\$((?:(?!\$\$)[^])+)\$\$|\\\[((?:\\[^[\]]|[^\\])+)\\\]|(\\begin(\{[a-zA-Z]+\*?\})[^]*?\\end\4))/;
const BLOCK = new RegExp(`${DISPLAY.source}[ \\t]*(?:\\n+|$)`);
const INLINE = /^(?:\$((?:\\.|[^\\$\n`])+)\$|\\\((.+?)\\\))/;

function read(pattern: RegExp, source: string, display: boolean): MathToken | undefined {
  const match = pattern.exec(source);
  if (!match) return undefined;
  return { type: "math", raw: match[0], text: match[1] ?? match[2] ?? match[3]!, display };
}

/** The formula that `source` begins with. `before` is the text that it follows. */
export function readInline(source: string, before = ""): MathToken | undefined {
  const token = read(DISPLAY, source, true) ?? read(INLINE, source, false);
  if (!token || token.display || !source.startsWith("$")) return token;
  return isFormula(token.text, before.slice(-1), source.charAt(token.raw.length))
    ? token
    : undefined;
}

/** Tells a formula between two dollars from money, "$5 or $6", and variables, "$HOME/$USER". */
function isFormula(text: string, before: string, after: string): boolean {
  if (/\d/.test(before) || /[\dA-Z{]/.test(after)) return false;
  if (/[a-z]/.test(after) && !/[\w})]$/.test(text)) return false;
  if (text === text.trim()) return true;
  const spacedAlike = /^\s.*[^\s,.;:]\s+$/.test(text);
  return spacedAlike && (/[=<>^_\\]/.test(text) || !/[a-z]{2}|\p{sc=Han}/iu.test(text));
}

export const TEX: TokenizerExtension[] = [
  {
    name: "math",
    level: "block",
    start: (source) => /\n {0,3}(?:\$\$|\\\[|\\begin\{\S+)[ \t]*\n/.exec(source)?.index,
    tokenizer: (source) => read(BLOCK, source, true),
  },
  {
    name: "math",
    level: "inline",
    start: (source) => /\$|\\[([]|\\begin\{/.exec(source)?.index,
    tokenizer: (source, earlier) => readInline(source, earlier.at(-1)?.raw),
  },
];
