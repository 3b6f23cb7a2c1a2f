// Tables that lose no cell. Standard Markdown drops a row's cells beyond the header's count, which a
// bar in a formula such as $P(A|B)$ is enough to cause. Here a row's surplus bars become text.
import { Tokenizer, type Tokens } from "marked";
import { readInlineFormula } from "./tex.js";

/** Stands in for a surplus bar while marked splits the cells. No text has this noncharacter. */
const HIDDEN_BAR = "\ufdd0";
/** A header, the row of dashes under it, and the other rows. */
const TABLE = /^.+\n(?=[-: ]*\|)(?<dashes>[-:| ]+)(?:\n.+)*/;
const CODE_SPAN = /^(`+).+?\1/;
const MAY_START_CODE_OR_FORMULA = "`$\\";

/** marked's `table` rule. Returning false hands over to the standard one. */
export function readTable(this: Tokenizer, source: string): Tokens.Table | undefined | false {
  const match = TABLE.exec(source);
  if (!match) return false;
  const columns = separatorPositions(match.groups!.dashes!).length + 1;
  const rows = match[0].split("\n").map((row) => hideSurplusBars(row, columns));

  // The standard rule gives each cell's text to `lexer.inline`, where the bars are put back.
  const lexer = { inline: (text: string) => this.lexer.inline(text.replaceAll(HIDDEN_BAR, "|")) };
  const table = Tokenizer.prototype.table.call({ ...this, lexer } as Tokenizer, rows.join("\n"));
  return table && { ...table, raw: source.slice(0, table.raw.length) };
}

/** Hides the bars in code and formulas first. Any that are still too many join the last cell. */
function hideSurplusBars(row: string, columns: number): string {
  if (separatorPositions(row).length < columns) return row;
  const partlyHidden = hideBars(row, barsInCodeAndFormulas(row));
  return hideBars(partlyHidden, separatorPositions(partlyHidden).slice(columns - 1));
}

function hideBars(row: string, positions: number[]): string {
  return row.replace(/\|/g, (bar, position) => (positions.includes(position) ? HIDDEN_BAR : bar));
}

function barsInCodeAndFormulas(row: string): number[] {
  const positions = [];
  let start = 0;
  while (start < row.length) {
    const span = codeOrFormulaAt(row, start) ?? row[start]!;
    for (const offset of separatorPositions(span)) positions.push(start + offset);
    start += span.length;
  }
  return positions;
}

function codeOrFormulaAt(row: string, start: number): string | undefined {
  if (!MAY_START_CODE_OR_FORMULA.includes(row[start]!)) return undefined;
  const rest = row.slice(start);
  return CODE_SPAN.exec(rest)?.[0] ?? readInlineFormula(rest, row[start - 1])?.raw;
}

/** The positions of the bars that separate cells: not the outer two, nor one after a backslash. */
function separatorPositions(row: string): number[] {
  const first = row.search(/\S/);
  const last = row.trimEnd().length - 1;
  const escapesAndBars = [...row.matchAll(/\\.|\|/g)];
  return escapesAndBars
    .filter((match) => match[0] === "|" && match.index > first && match.index < last)
    .map((match) => match.index);
}
