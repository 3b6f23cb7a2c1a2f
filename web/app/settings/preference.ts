// Settings that outlive the page. Each has its own key, so two tabs never undo each other's.
import { signal, type Signal } from "@preact/signals";

const VERSION = 1;

/** Sites under one origin, as on GitHub Pages, share its storage. This tells them apart. */
export const SITE = new URL(".", globalThis.document?.baseURI ?? location.href).pathname;

/** Gives the stored value if it is usable, else undefined. */
export type Reader<Value> = (stored: unknown) => Value | undefined;

export const text: Reader<string> = (stored) => (typeof stored === "string" ? stored : undefined);

export function oneOf<const Value>(allowed: readonly Value[]): Reader<Value> {
  return (stored) => allowed.find((value) => value === stored);
}

/** A signal that is kept in localStorage and follows other tabs. */
export function preference<Value>(
  name: string,
  initial: Value,
  read: Reader<Value>,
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
