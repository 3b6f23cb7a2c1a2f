// Which of the catalogue's models suits this device.
import { computed } from "@preact/signals";
import { CATALOGUE, type CatalogueEntry } from "../../downloads/index.js";
import { formatNumber } from "../i18n/index.js";
import { estimateMemory, fits } from "../session/memory.js";
import { speeds } from "../session/speed.js";
import { t } from "./strings.js";

/** About twice the speed of reading, which leaves room for the forecast to be wrong. */
const COMFORTABLE_TOKENS_PER_SECOND = 15;
/** Above this, the forecast is mostly noise. */
const MAX_SHOWN_TOKENS_PER_SECOND = 50;
/** A model counts as clearly smaller than another below this share of its size. */
const SMALLER_SHARE = 0.6;

const LARGEST_FIRST = CATALOGUE.filter((entry) => entry.recommended).sort(
  (a, b) => b.bytes - a.bytes,
);

/**
 * The largest model that fits without further quantisation and is fast enough, or else the smallest.
 * Undefined until the device has been measured.
 */
export const recommendedEntry = computed(() => {
  const forecast = speeds.value;
  if (!forecast) return undefined;
  const suitable = LARGEST_FIRST.find((entry) => {
    const speed = forecast[entry.name] ?? 0;
    return fits(estimateMemory(entry).none) && speed >= COMFORTABLE_TOKENS_PER_SECOND;
  });
  return suitable ?? LARGEST_FIRST.at(-1);
});

/** The largest model that is clearly smaller than this many bytes. */
export function smallerEntry(bytes: number): CatalogueEntry | undefined {
  return LARGEST_FIRST.find((entry) => entry.bytes < SMALLER_SHARE * bytes);
}

/** A model's expected speed on this device, such as "about 25 tokens/s". */
export function describeSpeed({ name }: CatalogueEntry): string | undefined {
  const speed = speeds.value?.[name];
  if (speed === undefined) return undefined;
  if (speed > MAX_SHOWN_TOKENS_PER_SECOND) return t.speedOver(MAX_SHOWN_TOKENS_PER_SECOND);
  // The forecast is rough, so it is shown to one digit, or to the nearest five.
  const rounded = speed < 10 ? Number(speed.toPrecision(1)) : 5 * Math.round(speed / 5);
  return t.speedAbout(formatNumber(rounded, 3));
}
