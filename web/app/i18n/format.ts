import { formatNumber, locale } from "./index.js";

const UNITS = ["B", "kB", "MB", "GB", "TB"];

/** In powers of a thousand, as the hub counts. */
export function formatBytes(bytes: number): string {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  const value = bytes / 1000 ** power;
  return `${formatNumber(value, power >= 3 && value < 10 ? 2 : value < 10 ? 1 : 0)}\u00a0${UNITS[power]}`;
}

export function formatDuration(seconds: number): string {
  const [value, unit] =
    seconds < 60
      ? [Math.ceil(seconds), "second"]
      : seconds < 5400
        ? [Math.round(seconds / 60), "minute"]
        : [seconds / 3600, "hour"];
  return value.toLocaleString(locale.value, { style: "unit", unit, maximumFractionDigits: 1 });
}

/** "191M" and "1.5B", which is how models are named in every language. */
export function formatParameters(count: number): string {
  return count.toLocaleString("en", { notation: "compact" });
}

export function joinDetails(...parts: (string | false | null | undefined)[]): string {
  return parts.filter(Boolean).join(" · ");
}
