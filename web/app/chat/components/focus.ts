// Moving the focus after an action that replaces the button that had it.
import { signal } from "@preact/signals";
import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

/** The name of the message box. A reply's name is its id, and a comparison's is its group's. */
export const COMPOSER = "composer";

const wanted = signal<string>();

/** Gives the focus to the element with this name, as soon as it is rendered. */
export function moveFocusTo(name: string | undefined): void {
  wanted.value = name;
}

/** Names an element for `moveFocusTo`. */
export function useFocusTarget(name: string, element: RefObject<HTMLElement | null>): void {
  const isWanted = wanted.value === name;
  useLayoutEffect(() => {
    if (!isWanted) return;
    element.current?.focus({ preventScroll: true });
    element.current?.scrollIntoView({ block: "nearest" });
    wanted.value = undefined;
  }, [isWanted]);
}
