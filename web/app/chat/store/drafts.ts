// What has been typed and not sent. It belongs to this tab, and survives a reload.
import { type Signal, signal } from "@preact/signals";

const drafts = new Map<string, Signal<string>>();

export function draft(name: string): Signal<string> {
  let text = drafts.get(name);
  if (!text) drafts.set(name, (text = keptInSession(`rwkv-web.draft.1.${name}`)));
  return text;
}

function keptInSession(key: string): Signal<string> {
  const text = signal(unlessRefused(() => sessionStorage.getItem(key)) ?? "");
  text.subscribe((value) =>
    unlessRefused(() =>
      value ? sessionStorage.setItem(key, value) : sessionStorage.removeItem(key),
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
