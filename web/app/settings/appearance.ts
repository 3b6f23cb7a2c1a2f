import { effect } from "@preact/signals";
import { locale } from "../i18n/index.js";
import { oneOf, preference } from "../storage/preference.js";

export const theme = preference("theme", "auto", oneOf(["auto", "light", "dark"]));

/** Keeps the theme and the language on `<html>`, where the styles and screen readers find them. */
export function startAppearance(): void {
  effect(() => {
    document.documentElement.dataset.theme = theme.value;
    document.documentElement.lang = locale.value;
  });
}
