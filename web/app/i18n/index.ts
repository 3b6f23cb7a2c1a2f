// Each feature keeps its own words: `const t = strings({ en: {...}, zh: {...} })`, then `t.send`.
import { computed } from "@preact/signals";
import { oneOf, preference } from "../storage/preference.js";

export type Language = "en" | "zh";

export const languageChoice = preference("language", "auto", oneOf(["auto", "en", "zh"]));

export const language = computed<Language>(() => {
  if (languageChoice.value !== "auto") return languageChoice.value;
  const first = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag));
  return first?.toLowerCase().startsWith("zh") ? "zh" : "en";
});

/** The tag for `Intl` and for `<html lang>`. */
export const locale = computed(() => (language.value === "zh" ? "zh-CN" : "en"));

/**
 * An entry is a string, or a function that makes one. The compiler holds Chinese to the same
 * entries as English. A component that reads one is drawn again when the language changes.
 */
export function strings<Words extends object>(tables: {
  en: Words;
  zh: NoInfer<Words>;
}): Readonly<Words> {
  return new Proxy(tables.en, { get: (_, key) => tables[language.value][key as keyof Words] });
}

export function formatNumber(value: number, decimals = 0): string {
  return value.toLocaleString(locale.value, { maximumFractionDigits: decimals });
}
