// Text that has been typed and not sent. It is in sessionStorage, so it stays with its tab and
// survives a reload.
import { type Signal, signal } from "@preact/signals";

const KEY_PREFIX = "rwkv-web.draft.1.";

const drafts = new Map<string, Signal<string | undefined>>();

/** The draft of a field that is always shown. It starts empty. */
export function draft(name: string): Signal<string> {
  return storedSignal(name, "") as Signal<string>;
}

/** The draft of a field that the user opens. It is undefined until then, which differs from empty. */
export function optionalDraft(name: string): Signal<string | undefined> {
  return storedSignal(name, undefined);
}

function storedSignal(name: string, initial: string | undefined): Signal<string | undefined> {
  const existing = drafts.get(name);
  if (existing) return existing;

  const key = KEY_PREFIX + name;
  const text = signal(read(key) ?? initial);
  text.subscribe((value) => write(key, value === initial ? undefined : value));
  drafts.set(name, text);
  return text;
}

function read(key: string): string | null {
  try {
    return sessionStorage.getItem(key);
  } catch {
    return null;
  }
}

function write(key: string, value: string | undefined): void {
  try {
    if (value === undefined) sessionStorage.removeItem(key);
    else sessionStorage.setItem(key, value);
  } catch {
    // Where storage is refused or full, the draft lasts as long as the page.
  }
}
