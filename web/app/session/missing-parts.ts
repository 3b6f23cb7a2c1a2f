// The files that the last visit used and this one could not: they were opened without keeping a
// copy, or the copy has been deleted since.
import { computed, effect, signal, untracked } from "@preact/signals";
import { preference, SITE } from "../storage/preference.js";
import { asStored, isGone, type Part, partsOf, setupKey } from "./setup.js";
import { isSitePart } from "./site.js";
import { loaded } from "./state.js";

const lastParts = preference<readonly Part[]>(`last-parts:${SITE}`, [], (stored) =>
  Array.isArray(stored) ? stored : undefined,
);

/** Set when the first model has loaded, and empty again once the user chooses anything else. */
export const missingParts = signal<readonly Part[]>([]);

/** Compares this visit's first setup with the last visit's, and records each setup for the next. */
export function watchMissingParts(): void {
  let earlier = lastParts.peek();
  const loadedKey = computed(() => loaded.value && setupKey(loaded.value.setup));
  effect(() => {
    if (!loadedKey.value) return;
    untracked(() => {
      const parts = partsOf(asStored(loaded.value!.setup));
      missingParts.value = earlier.filter((part) => isMissing(part, parts));
      earlier = [];
      // A site's own files change when it is published again, which is no loss.
      lastParts.value = parts.filter((part) => !isSitePart(part));
    });
  });
}

function isMissing(part: Part, inUse: readonly Part[]): boolean {
  return isGone(part) && !inUse.some(({ id, name }) => id === part.id && name === part.name);
}
