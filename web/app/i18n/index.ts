// The page's two languages. Each feature has its own table of texts:
// `const t = strings({ en: {...}, zh: {...} })`, and then `t.send`.
import { computed } from "@preact/signals";
import { oneOf, preference } from "../storage/preference.js";

export type Language = "en" | "zh";

/** What the user chose in Settings. */
export const languageChoice = preference("language", "auto", oneOf(["auto", "en", "zh"]));

/** The language in use: the user's choice, or else the first of the browser's that the page has. */
export const language = computed<Language>(() => {
  if (languageChoice.value !== "auto") return languageChoice.value;
  const preferred = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag));
  return preferred?.toLowerCase().startsWith("zh") ? "zh" : "en";
});

/** The language tag for `Intl` and for `<html lang>`. */
export const locale = computed(() => (language.value === "zh" ? "zh-CN" : "en"));

/**
 * A table of texts that follows the language in use. An entry is a string, or a function that makes
 * one. The compiler holds Chinese to the same entries as English, and a component that reads an
 * entry is rendered again when the language changes.
 */
export function strings<Texts extends object>(tables: {
  en: Texts;
  zh: NoInfer<Texts>;
}): Readonly<Texts> {
  return new Proxy(tables.en, { get: (_, key) => tables[language.value][key as keyof Texts] });
}

/** A number as the language in use writes it, with at most this many decimals. */
export function formatNumber(value: number, decimals = 0): string {
  return value.toLocaleString(locale.value, { maximumFractionDigits: decimals });
}
