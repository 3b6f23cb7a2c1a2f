import { effect } from "@preact/signals";
import { locale } from "../i18n/index.js";
import { oneOf, preference } from "../storage/preference.js";

export const THEMES = ["auto", "light", "dark"] as const;
export const theme = preference("theme", "auto", oneOf(THEMES));

export function startAppearance(): void {
  effect(() => {
    document.documentElement.dataset.theme = theme.value;
    document.documentElement.lang = locale.value;
  });
}
