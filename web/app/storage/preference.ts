// Settings in localStorage. Each has a key of its own, so two tabs never undo each other's changes.
import { signal, type Signal } from "@preact/signals";

const VERSION = 1;

/** The path of this site. Sites under one origin, as on GitHub Pages, share its storage. */
export const SITE = new URL(".", globalThis.document?.baseURI ?? location.href).pathname;

/** Checks a value from storage or a file. Returns it if it is usable, and otherwise undefined. */
export type Parser<Value> = (stored: unknown) => Value | undefined;

/** The numbers that a setting accepts. */
export interface Range {
  min: number;
  max: number;
  /** Whether only integers are accepted. */
  whole?: boolean;
  /** The part of the range that is worth a slider. */
  slider?: [min: number, max: number, step: number];
}

/** The parser of a string. */
export function text(stored: unknown): string | undefined {
  return typeof stored === "string" ? stored : undefined;
}

/** Makes the parser of a value from a fixed list. */
export function oneOf<const Value>(allowed: readonly Value[]): Parser<Value> {
  return (stored) => allowed.find((value) => value === stored);
}

/** Makes the parser of a number in a range. */
export function numberIn({ min, max, whole }: Range): Parser<number> {
  return (stored) => {
    if (typeof stored !== "number") return undefined;
    if (whole && !Number.isInteger(stored)) return undefined;
    return stored >= min && stored <= max ? stored : undefined;
  };
}

const keyOf = (name: string) => `rwkv-web.${name}`;

/** The stored value of a setting. Undefined if it is missing, unusable or of another version. */
export function readPreference<Value>(name: string, parse: Parser<Value>): Value | undefined {
  try {
    const record = JSON.parse(localStorage.getItem(keyOf(name)) ?? "null");
    return record?.version === VERSION ? parse(record.value) : undefined;
  } catch {
    return undefined;
  }
}

function writePreference(name: string, value: unknown): void {
  try {
    localStorage.setItem(keyOf(name), JSON.stringify({ version: VERSION, value }));
  } catch {
    // Where storage is refused, the setting lasts as long as the page.
  }
}

/** A setting: a signal that is saved whenever it changes, and that follows other tabs' changes. */
export function preference<Value>(
  name: string,
  initial: Value,
  parse: Parser<Value>,
): Signal<Value> {
  const load = () => readPreference(name, parse) ?? initial;

  // A value that came from storage is not written back: a newer page's record must stay as it is.
  let stored = load();
  const setting = signal(stored);
  setting.subscribe((value) => {
    if (value === stored) return;
    stored = value;
    writePreference(name, value);
  });
  addEventListener("storage", (event) => {
    if (event.key !== keyOf(name)) return;
    stored = load();
    setting.value = stored;
  });
  return setting;
}
