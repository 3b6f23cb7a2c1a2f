// The address after the hash: `#/models`, or `#/chat/ID`. Any static host can serve that.
import { computed, signal } from "@preact/signals";

const hash = signal(location.hash);
addEventListener("hashchange", () => (hash.value = location.hash));

export const route = computed(() => {
  const [, view, detail] = hash.value.split("/");
  return { view: view || "chat", detail: detail || undefined };
});

/** `navigate("#/models")`. Unlike a link, it takes effect before the next line runs. */
export function navigate(target: string, { replace = false } = {}): void {
  history[replace ? "replaceState" : "pushState"](null, "", target);
  hash.value = location.hash;
}
