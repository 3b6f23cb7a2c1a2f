// Many Chinese fonts draw a character and the radical that looks like it with one glyph. A PDF made
// with such a font often gives the radical as its text: ⼈ (U+2F08) for 人 (U+4EBA). A model would
// read those as other tokens.

/** Kangxi radicals and compatibility ideographs, which Unicode's NFKC form turns into characters. */
const NORMALISABLE = /[\u2f00-\u2fd5\uf900-\ufaff]/g;

/**
 * NFKC leaves the block "CJK Radicals Supplement" alone. Each pair here is one of its radicals and
 * the character that it looks like. The last is a rare character that shares a common one's glyph.
 */
const PAIRS = `
  ⺟母 ⺠民 ⻁虎 ⻄西 ⻅见 ⻆角 ⻉贝 ⻋车 ⻑長 ⻓长 ⻔门 ⻘青 ⻙韦 ⻚页 ⻛风 ⻜飞 ⻝食 ⻢马 ⻣骨 ⻤鬼
  ⻥鱼 ⻦鸟 ⻧卤 ⻨麦 ⻩黄 ⻪黾 ⻫斉 ⻬齐 ⻭歯 ⻮齿 ⻯竜 ⻰龙 ⻱龜 ⻲亀 ⻳龟 ⺎兀 ⺒巳 ⺓幺 ⺛旡
  ⺂乛 ⺃乚 ⺅亻 ⺉刂 ⺏尣 ⺐尢 ⺔彑 ⺕彐 ⺖忄 ⺘扌 ⺙攵 ⺞歺 ⺡氵 ⺣灬 ⺤爫 ⺦丬 ⺨犭 ⺫罒 ⺭礻
  ⺯糹 ⺰纟 ⺱罓 ⺹耂 ⺺肀 ⺾艹 ⺿艹 ⻂衤 ⻃覀 ⻈讠 ⻌辶 ⻍辶 ⻎辶 ⻐钅 ⻒镸 ⻖阝 ⻟飠 ⻠饣 㬵胶`;
const CHARACTER_OF = new Map(PAIRS.match(/\S\S/g)!.map((pair) => [pair[0]!, pair[1]!]));
const LOOK_ALIKE = new RegExp(`[${[...CHARACTER_OF.keys()].join("")}]`, "g");

/** The radical "door". NFKC makes it the traditional 戶, but a font draws it as its own region does. */
const DOOR = "\u2f3e";
const KANA = /[\u3041-\u30fa]/g;
const COMMON_SIMPLIFIED = /[这们为个说时对发过还]/g;
const COMMON_TRADITIONAL = /[這們為個說時對發過還]/g;

/** The text with ordinary characters for radicals. Full-width punctuation and the like stay. */
export function replaceRadicals(text: string): string {
  return text
    .replaceAll(DOOR, doorIn(text))
    .replace(NORMALISABLE, (radical) => radical.normalize("NFKC"))
    .replace(LOOK_ALIKE, (radical) => CHARACTER_OF.get(radical)!);
}

/** The character "door" as a text's own script writes it: simplified, unless the text shows another. */
function doorIn(text: string): string {
  const count = (pattern: RegExp) => text.match(pattern)?.length ?? 0;
  const simplified = count(COMMON_SIMPLIFIED);
  const traditional = count(COMMON_TRADITIONAL);
  if (count(KANA) > simplified + traditional) return "戸";
  return traditional > simplified ? "戶" : "户";
}
