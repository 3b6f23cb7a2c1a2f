// Settings that outlive the page. Each has its own key, so two tabs never undo each other's.
import { signal, type Signal } from "@preact/signals";

const VERSION = 1;

/** Sites under one origin, as on GitHub Pages, share its storage. This tells them apart. */
export const SITE = new URL(".", globalThis.document?.baseURI ?? location.href).pathname;

/** Gives the stored value if it is usable, else undefined. */
export type Parser<Value> = (stored: unknown) => Value | undefined;

export const text: Parser<string> = (stored) => (typeof stored === "string" ? stored : undefined);

export function oneOf<const Value>(allowed: readonly Value[]): Parser<Value> {
  return (stored) => allowed.find((value) => value === stored);
}

export interface Range {
  min: number;
  max: number;
  whole?: boolean;
  /** The part of the range that is worth a slider. */
  slider?: [min: number, max: number, step: number];
}

export function numberIn({ min, max, whole }: Range): Parser<number> {
  return (value) =>
    typeof value === "number" && value >= min && value <= max && !(whole && value % 1)
      ? value
      : undefined;
}

/** A signal that is kept in localStorage and follows other tabs. */
export function preference<Value>(
  name: string,
  initial: Value,
  read: Parser<Value>,
): Signal<Value> {
  const key = `rwkv-web.${name}`;

  function load(): Value {
    try {
      const stored = JSON.parse(localStorage.getItem(key) ?? "null");
      return (stored?.version === VERSION ? read(stored.value) : undefined) ?? initial;
    } catch {
      return initial;
    }
  }

  let known = load();
  const setting = signal(known);
  setting.subscribe((value) => {
    if (value === known) return;
    known = value;
    try {
      localStorage.setItem(key, JSON.stringify({ version: VERSION, value }));
    } catch {
      // Where storage is refused, the setting lasts as long as the page.
    }
  });
  addEventListener("storage", (event) => {
    if (event.key === key) setting.value = known = load();
  });
  return setting;
}
