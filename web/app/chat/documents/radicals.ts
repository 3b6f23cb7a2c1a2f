// Many Chinese fonts draw a character and the radical that looks like it with one glyph. A PDF made
// with such a font often gives the radical as its text: ⼈ (U+2F08) for 人 (U+4EBA). A model would
// read those as other tokens.

/** Kangxi radicals and compatibility ideographs, which Unicode's NFKC form turns into characters. */
const NORMALISABLE = /[\u2f00-\u2fd5\uf900-\ufaff]/g;

/**
 * NFKC leaves the block "CJK Radicals Supplement" alone. These are its radicals that look like whole
 * characters, and the characters that Unicode's Equivalent_Unified_Ideograph property gives for them.
 */
const RADICALS = "⺟⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰⻱⻲⻳⺎⺒⺓⺛";
const CHARACTERS = "母民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙龜亀龟兀巳幺旡";
const SUPPLEMENT = new RegExp(`[${RADICALS}]`, "g");

/** The text with ordinary characters for radicals. Full-width punctuation and the like stay. */
export function replaceRadicals(text: string): string {
  return text
    .replace(NORMALISABLE, (radical) => radical.normalize("NFKC"))
    .replace(SUPPLEMENT, (radical) => CHARACTERS[RADICALS.indexOf(radical)]!);
}
