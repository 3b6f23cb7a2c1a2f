// Which of the catalogue's models suits this device.
import { computed } from "@preact/signals";
import { formatNumber } from "../i18n/index.js";
import { CATALOGUE, type CatalogueEntry } from "../../downloads/index.js";
import { estimateMemory, fits } from "../session/memory.js";
import { speeds } from "../session/speed.js";
import { t } from "./strings.js";

/** Tokens a second. About twice what people read, which leaves room for a forecast to be wrong. */
const COMFORTABLE = 15;
/** Past this, the measurement is mostly noise. */
const FASTEST_SHOWN = 50;

const LARGEST_FIRST = CATALOGUE.filter((entry) => entry.recommended).sort(
  (a, b) => b.bytes - a.bytes,
);

/** The largest that fits as it is and is quick enough, or else the smallest. */
export const bestEntry = computed(() => {
  const known = speeds.value;
  const suits = (entry: CatalogueEntry) =>
    fits(estimateMemory(entry).none) && (known?.[entry.name] ?? 0) >= COMFORTABLE;
  return known && (LARGEST_FIRST.find(suits) ?? LARGEST_FIRST.at(-1));
});

/** A clear step down from a model of this many bytes. */
export function smallerEntry(bytes: number): CatalogueEntry | undefined {
  return LARGEST_FIRST.find((entry) => entry.bytes < 0.6 * bytes);
}

/** In words, and no more exactly than it is known. */
export function speedOf({ name }: CatalogueEntry): string | undefined {
  const speed = speeds.value?.[name];
  if (speed === undefined) return undefined;
  if (speed > FASTEST_SHOWN) return t.speedOver(FASTEST_SHOWN);
  const rounded = speed < 10 ? Number(speed.toPrecision(1)) : 5 * Math.round(speed / 5);
  return t.speedAbout(formatNumber(rounded, 3));
}
