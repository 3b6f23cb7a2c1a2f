// A table row with more cells than columns would lose the last ones. Its extra bars become text.
import { Tokenizer, type Tokens } from "marked";
import { readInline } from "./tex.js";

/** Stands in for such a bar while the table is cut up. It is no character of any text. */
const BAR = "\ufdd0";
const TABLE = /^.+\n(?=[-: ]*\|)([-:| ]+)(?:\n.+)*/;

export function readTable(this: Tokenizer, source: string): Tokens.Table | undefined | false {
  const match = TABLE.exec(source);
  if (!match) return false;
  const columns = innerBars(match[1]!).length + 1;
  const masked = match[0].replace(/.+/g, (row) => fit(row, columns));
  const lexer = { inline: (text: string) => this.lexer.inline(text.replaceAll(BAR, "|")) };
  const table = Tokenizer.prototype.table.call({ ...this, lexer } as Tokenizer, masked);
  return table && { ...table, raw: source.slice(0, table.raw.length) };
}

/** Bars in code and formulas go first, as in `$P(A|B)$`. Any others join the last cell. */
function fit(row: string, columns: number): string {
  if (innerBars(row).length < columns) return row;
  const characters = row.split("");
  const mask = (index: number) => (characters[index] = BAR);
  for (let start = 0; start < row.length; start++) {
    if (!"`$\\".includes(row[start]!)) continue;
    const rest = row.slice(start);
    const span = /^(`+).+?\1/.exec(rest)?.[0] ?? readInline(rest, row[start - 1])?.raw;
    if (!span) continue;
    for (const index of innerBars(span)) mask(start + index);
    start += span.length - 1;
  }
  innerBars(characters.join(""))
    .slice(columns - 1)
    .forEach(mask);
  return characters.join("");
}

/** Where the bars are that part cells: not the outer two, nor one after a backslash. */
function innerBars(row: string): number[] {
  const [first, last] = [row.search(/\S/), row.trimEnd().length - 1];
  return [...row.matchAll(/\\.|\|/g)]
    .filter(({ 0: found, index }) => found === "|" && index > first && index < last)
    .map(({ index }) => index);
}
