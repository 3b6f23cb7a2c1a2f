// Keyboard handling that several views share.
import { useLayoutEffect } from "preact/hooks";

/** The `keyCode` of a key that an input method has handled. */
const INPUT_METHOD_KEY_CODE = 229;
const CLOSED_BY_ESCAPE = "dialog[open], :popover-open, .drawer-open";

/** False on a touch screen, where Enter makes a new line and focus would raise the keyboard. */
export function hasKeyboard(): boolean {
  return !matchMedia("(pointer: coarse)").matches;
}

/**
 * Whether a key belongs to an input method, as when Chinese is typed. Safari ends the composition
 * before it reports the Enter that confirmed it, so only the key code tells.
 */
export function isComposing(event: KeyboardEvent): boolean {
  return event.isComposing || event.keyCode === INPUT_METHOD_KEY_CODE;
}

/** Calls `stop` for Escape anywhere on the page, unless the key closes a dialog or a menu. */
export function useEscape(stop: (() => void) | undefined): void {
  useLayoutEffect(() => {
    if (!stop) return;
    function onKeyDown(event: KeyboardEvent) {
      if (event.key !== "Escape" || event.defaultPrevented || isComposing(event)) return;
      if (!document.querySelector(CLOSED_BY_ESCAPE)) stop?.();
    }
    document.addEventListener("keydown", onKeyDown);
    return () => document.removeEventListener("keydown", onKeyDown);
  }, [stop]);
}
