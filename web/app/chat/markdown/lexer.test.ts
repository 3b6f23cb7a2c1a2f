import type { MarkedToken, Token } from "marked";
import { expect, test } from "vitest";
import { lex } from "./lexer.js";
import type { MathToken } from "./tex.js";

/** The tokens in short: text as it is shown, and any markup as `type«contents»`. */
function outline(tokens: Token[]): string {
  return tokens.map((token) => outlineOne(token as MarkedToken | MathToken)).join("");
}

function outlineOne(token: MarkedToken | MathToken): string {
  switch (token.type) {
    case "space":
      return "";
    case "br":
      return "\n";
    case "paragraph":
    case "text":
      return token.tokens ? outline(token.tokens) : token.text;
    case "escape":
      return token.text;
    case "list":
      return token.items.map((item) => `item«${outline(item.tokens)}»`).join("");
    case "table": {
      const cells = token.rows.flat();
      return cells.map((cell) => `cell«${outline(cell.tokens)}»`).join("");
    }
    default: {
      const { type, tokens, text } = token as { type: string; tokens?: Token[]; text?: string };
      return `${type}«${tokens ? outline(tokens) : (text ?? "")}»`;
    }
  }
}

const shown = (text: string) => outline(lex(text));

/** Each of these has characters that standard Markdown can take for markup. */
const PLAIN = [
  "10元*3个+5元*2个=40元",
  "体积=长*宽*高",
  "100%*3*2",
  "2*3*4",
  "a*b*c",
  "(a+b)*(c+d)*2",
  "3 * 4 * 5",
  "2**3+4**5",
  "x**2",
  "长**2+宽**2",
  "a/*.txt,b/*.md",
  "__init__",
  "obj.__dict__",
  "snake_case_name",
  String.raw`C:\Users\me\_temp\*.txt`,
  String.raw`\\server\share`,
  String.raw`D:\_old`,
  String.raw`dir\*.txt`,
  String.raw`\d+\.\d+`,
  "2~4周，8~12周",
  "~5 min (or ~10)",
  "$5 or $6",
  "$PREFIX/$NAME",
  "COUNT(*)",
  "[*]",
  `"*" or '*'`,
  "src/**/*.ts",
  "138****1234",
  "填空：____是____。",
  "(x)_1+(y)_2_",
  "_foo_bar_",
  "^_^",
  "-_-",
  String.raw`¯\_(ツ)_/¯`,
  String.raw`..\_build\#1`,
  String.raw`%TEMP%\_a`,
  String.raw`C:\My Files\$Recycle.Bin`,
  "US$5 and US$ 6",
];

/** Markup, and how it is shown. */
const MARKED: [string, string][] = [
  ["*so*", "em«so»"],
  ["(*so*)", "(em«so»)"],
  ["_so_", "em«so»"],
  ["**so**", "strong«so»"],
  ["***so***", "em«strong«so»»"],
  ["__two words__", "strong«two words»"],
  ["**/api/users/**", "strong«/api/users/»"],
  ['**"so"**', 'strong«"so"»'],
  ["**(so)**", "strong«(so)»"],
  ["**2*3=6**", "strong«2*3=6»"],
  ["使用RWKV**7B**模型", "使用RWKVstrong«7B»模型"],
  ["共**5**个", "共strong«5»个"],
  ["**价格**100元", "strong«价格»100元"],
  ["**先热身：**十分钟，称为**“慢跑”**", "strong«先热身：»十分钟，称为strong«“慢跑”»"],
  ["或~~“从不”~~吧", "或del«“从不”»吧"],
  ["`a*b*c`", "codespan«a*b*c»"],
  [String.raw`snake\_case`, "snake_case"],
  [String.raw`\$5`, "$5"],
];

test.each(PLAIN)("%s is shown as it was written", (text) => {
  expect(shown(text)).toBe(text);
});

test.each<[string, string]>([
  ...MARKED,
  ["C:\\dir\\\nnext", "C:\\dir\\\nnext"],
  ["[1]: Smith", "[1]: Smith"],
  ["Title\n===", "heading«Title»"],
  ["x\n=\n2", "x\n=\n2"],
  ["x = 1\n+ 2y", "x = 1\n+ 2y"],
  ["+ Tea\n+ 2", "item«Tea»item«2»"],
  [">= 5", ">= 5"],
  [">_< and >_<", ">_< and >_<"],
  [">>> print(1)", ">>> print(1)"],
  ["it`s what he`s", "it`s what he`s"],
  ["two `int`s and `a b`s", "two codespan«int»s and codespan«a b»s"],
  ["见 https://example.com/a，然后", "见 link«https://example.com/a»，然后"],
  ["https://example.com获取", "link«https://example.com»获取"],
  ["https://example.com/wiki/茶。", "link«https://example.com/wiki/茶»。"],
  // Formulas
  ["设 $ n = 2 $，求 $ m $ 与$n+m$", "设 math« n = 2 »，求 math« m » 与math«n+m»"],
  ["$a.$b and the $n$th", "$a.$b and the math«n»th"],
  ["From 5 $ to 6 $ each", "From 5 $ to 6 $ each"],
  ["$ 5, $ 6", "$ 5, $ 6"],
  ["5$到6$。", "5$到6$。"],
  ["$$ and $$", "$$ and $$"],
  ["See \\[1\\]", "See \\[1\\]"],
  ["\\( x = 1\n- 2 \\)", "math« x = 1\n- 2 »"],
  ["So \\begin{align} a &= 1 \\end{align}", "So math«\\begin{align} a &= 1 \\end{align}»"],
  ["So \\[ x = 1\n+ 2 \\] holds", "So math« x = 1\n+ 2 » holds"],
  ["1. Solve:\n   $$\n   x\n   =\n   2\n   $$", "item«Solve:math«\n   x\n   =\n   2\n   »»"],
  ["> $$\n> x\n> - 1\n> $$", "blockquote«math«\nx\n- 1\n»»"],
  ["- Cheap: $$\n- Dear: $$", "item«Cheap: $$»item«Dear: $$»"],
  ["```sh\necho $$\nx=$$\n```", "code«echo $$\nx=$$»"],
  ["    echo $$\n    x=$$", "code«echo $$\n    x=$$»"],
  // Tables
  ["| a | b |\n|-|-|\n| $P(X|Y)$ | 0.5 |", "cell«math«P(X|Y)»»cell«0.5»"],
  ["| a | b |\n|-|-|\n| `x || y` | 1 |\n|5$|6$|", "cell«codespan«x || y»»cell«1»cell«5$»cell«6$»"],
  ["| a | b |\n|-|-|\n| 1 | 2 | 3 |", "cell«1»cell«2 | 3»"],
  ["| a | b |\n|-|-|\n| $$ | 1 |\n| $$ | 2 |", "cell«$$»cell«1»cell«$$»cell«2»"],
])("%j is shown as %j", (text, expected) => {
  expect(shown(text)).toBe(expected);
});

test("in any mixture, plain text loses no character and markup still applies", () => {
  const phrases = [...PLAIN.map((text) => [text, text]), ...MARKED];
  const separators = [" ", ", ", "，", " and ", "\n"];
  let seed = 1;
  function pick<Item>(items: readonly Item[]): Item {
    seed = (seed * 48271) % 2147483647; // Park and Miller's generator.
    return items[seed % items.length]!;
  }

  for (let round = 0; round < 2000; round++) {
    const chosen = [pick(phrases), pick(phrases), pick(phrases)];
    const separator = pick(separators);
    const text = chosen.map(([written]) => written).join(separator);
    expect(shown(text), text).toBe(chosen.map(([, expected]) => expected).join(separator));
  }
});
