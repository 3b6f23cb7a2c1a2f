// What has been typed and not sent. It belongs to this tab, and survives a reload.
import { type Signal, signal } from "@preact/signals";

const drafts = new Map<string, Signal<string | undefined>>();

/** For a field that is always there. */
export function draft(name: string): Signal<string> {
  return kept(name, "") as Signal<string>;
}

/** Undefined until it is begun, which differs from empty. */
export function optionalDraft(name: string): Signal<string | undefined> {
  return kept(name, undefined);
}

function kept(name: string, blank: "" | undefined): Signal<string | undefined> {
  let text = drafts.get(name);
  if (text) return text;
  const key = `rwkv-web.draft.1.${name}`;
  drafts.set(name, (text = signal(unlessRefused(() => sessionStorage.getItem(key)) ?? blank)));
  text.subscribe((value) =>
    unlessRefused(() =>
      value === blank ? sessionStorage.removeItem(key) : sessionStorage.setItem(key, value!),
    ),
  );
  return text;
}

function unlessRefused<Result>(use: () => Result): Result | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}
