// Sizes, durations and rates, as the language in use writes them.
import { formatNumber, locale, strings } from "./index.js";

const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];
const NO_BREAK_SPACE = "\u00a0";
const MINUTE = 60;
const HOUR = 60 * MINUTE;

const t = strings({ en: { tokensPerSecond: "tokens/s" }, zh: { tokensPerSecond: "词元/秒" } });

/** A size such as "382 MB" or "1.52 GB". The units are powers of 1,000, as on the model hubs. */
export function formatBytes(bytes: number): string {
  let value = bytes;
  let unit = 0;
  while (value >= 1000 && unit < BYTE_UNITS.length - 1) {
    value /= 1000;
    unit++;
  }
  let decimals = 0;
  if (value < 10) decimals = bytes >= 1e9 ? 2 : 1;
  return formatNumber(value, decimals) + NO_BREAK_SPACE + BYTE_UNITS[unit];
}

/** A rough duration such as "40 sec", "12 min" or "2.5 hr". */
export function formatDuration(seconds: number): string {
  const format = (value: number, unit: string) =>
    value.toLocaleString(locale.value, { style: "unit", unit, maximumFractionDigits: 1 });
  if (seconds < MINUTE) return format(Math.ceil(seconds), "second");
  if (seconds < 1.5 * HOUR) return format(Math.round(seconds / MINUTE), "minute");
  return format(seconds / HOUR, "hour");
}

/** A speed such as "25 tokens/s". One under 10 has a decimal. */
export function formatTokenRate(tokensPerSecond: number): string {
  const decimals = tokensPerSecond < 10 ? 1 : 0;
  return `${formatNumber(tokensPerSecond, decimals)} ${t.tokensPerSecond}`;
}

/** A share such as 0.25 as "25%". */
export function formatPercent(share: number): string {
  return share.toLocaleString(locale.value, { style: "percent" });
}

/** A date with its time of day, from milliseconds since 1970. */
export function formatDate(milliseconds: number): string {
  const style = { dateStyle: "medium", timeStyle: "short" } as const;
  return new Date(milliseconds).toLocaleString(locale.value, style);
}

/** A parameter count such as "191M" or "1.5B", which is how models are named in every language. */
export function formatParameters(count: number): string {
  return count.toLocaleString("en", { notation: "compact" });
}

/** The start of a text on one line, with an ellipsis if more follows. */
export function shorten(text: string, maxCharacters: number): string {
  // Only the start is looked at, since a text may be megabytes long.
  const start = text.trim().slice(0, 16 * maxCharacters);
  const characters = [...start.replace(/\s+/g, " ")];
  if (characters.length <= maxCharacters) return characters.join("");
  return `${characters.slice(0, maxCharacters).join("")}…`;
}

/** One line such as "int8 · 382 MB" from the parts that are present. */
export function joinDetails(...parts: (string | false | null | undefined)[]): string {
  return parts.filter(Boolean).join(" · ");
}
