import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { route } from "../ui/route.js";

/** Where the sidebar becomes a drawer. shell.css has the same query. */
const NARROW_SCREEN = "(width < 50rem)";
const OPEN_BUTTON = ".top-bar .narrow-only";
const CLOSE_BUTTON = ".sidebar .narrow-only";

/**
 * The state of the sidebar as a drawer. The focus moves into it and back. Escape closes it, as do a
 * change of route and a window that becomes wide.
 */
export function useDrawer() {
  const [isOpen, setIsOpen] = useState(false);
  const wasOpen = useRef(false);
  const open = () => setIsOpen(true);
  const close = () => setIsOpen(false);

  useLayoutEffect(() => {
    if (isOpen === wasOpen.current) return;
    wasOpen.current = isOpen;
    document.querySelector<HTMLElement>(isOpen ? CLOSE_BUTTON : OPEN_BUTTON)?.focus();
  }, [isOpen]);

  useLayoutEffect(() => {
    if (!isOpen) return;
    function closeOnEscape(event: KeyboardEvent) {
      if (event.key === "Escape") close();
    }
    const listeners = new AbortController();
    const { signal } = listeners;
    addEventListener("keydown", closeOnEscape, { signal });
    matchMedia(NARROW_SCREEN).addEventListener("change", close, { signal });
    return () => listeners.abort();
  }, [isOpen]);

  useEffect(() => route.subscribe(close), []);
  return { isOpen, open, close };
}
