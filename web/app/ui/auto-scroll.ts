import { useLayoutEffect, useRef, useState } from "preact/hooks";

const NEAR_PIXELS = 24;

/** Keeps a scroller at the end of its one growing child, until the reader scrolls up. */
export function useFollowing<Scroller extends HTMLElement = HTMLElement>() {
  const scroller = useRef<Scroller>(null);
  const [following, setFollowing] = useState(true);
  const position = useRef({ following, top: 0 }).current;

  function follow() {
    const element = scroller.current!;
    element.scrollTop = element.scrollHeight;
    position.top = element.scrollTop;
    setFollowing((position.following = true));
  }

  useLayoutEffect(() => {
    const element = scroller.current!;
    function track() {
      const { scrollTop, scrollHeight, clientHeight } = element;
      const gap = scrollHeight - scrollTop - clientHeight;
      // Text that shrinks also moves the position up, but leaves no gap.
      if (scrollTop < position.top && gap > 1) position.following = false;
      else if (gap < 1 || (scrollTop > position.top && gap < NEAR_PIXELS))
        position.following = true;
      position.top = scrollTop;
      setFollowing(position.following);
    }
    const observer = new ResizeObserver(() => (position.following ? follow() : track()));
    observer.observe(element);
    observer.observe(element.firstElementChild!);
    element.addEventListener("scroll", track, { passive: true });
    return () => observer.disconnect();
  }, []);

  return { scroller, following, follow };
}
