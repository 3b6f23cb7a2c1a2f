// The page's routes are in the hash, `#/models` or `#/chat/ID`, so any static host can serve them.
import { computed, signal } from "@preact/signals";

const hash = signal(location.hash);
addEventListener("hashchange", () => {
  hash.value = location.hash;
});

/** The view that the address names, and what follows its name, such as a chat's id. */
export const route = computed(() => {
  const [, view, detail] = hash.value.split("/");
  return { view: view || "chat", detail: detail || undefined };
});

/** Goes to a route such as `#/models`. Unlike with a link, `route` has changed when this returns. */
export function navigate(target: string, { replace = false } = {}): void {
  if (replace) history.replaceState(null, "", target);
  else history.pushState(null, "", target);
  hash.value = location.hash;
}
