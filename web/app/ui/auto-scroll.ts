import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** A reader who scrolls down to within this many pixels of the end has reached it. */
const NEAR_END_PIXELS = 24;

/**
 * Keeps an element scrolled to the end of its one growing child, until the reader scrolls up.
 * `isFollowing` says whether it does so now, and `scrollToEnd` makes it do so again.
 */
export function useAutoScroll<Scroller extends HTMLElement = HTMLElement>() {
  const scroller = useRef<Scroller>(null);
  const [isFollowing, setIsFollowing] = useState(true);
  // The listeners run between renders, so they keep the newest values here.
  const latest = useRef({ isFollowing, scrollTop: 0 }).current;

  function scrollToEnd() {
    const element = scroller.current!;
    element.scrollTop = element.scrollHeight;
    latest.scrollTop = element.scrollTop;
    latest.isFollowing = true;
    setIsFollowing(true);
  }

  function onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = scroller.current!;
    const distanceToEnd = scrollHeight - scrollTop - clientHeight;
    // Text that shrinks also moves the position up, but leaves it at the end.
    const leftTheEnd = scrollTop < latest.scrollTop && distanceToEnd > 1;
    const nearsTheEnd = scrollTop > latest.scrollTop && distanceToEnd < NEAR_END_PIXELS;
    if (leftTheEnd) latest.isFollowing = false;
    else if (distanceToEnd < 1 || nearsTheEnd) latest.isFollowing = true;
    latest.scrollTop = scrollTop;
    setIsFollowing(latest.isFollowing);
  }

  function onResize() {
    if (latest.isFollowing) scrollToEnd();
    else onScroll();
  }

  useLayoutEffect(() => {
    const element = scroller.current!;
    const observer = new ResizeObserver(onResize);
    observer.observe(element);
    observer.observe(element.firstElementChild!);
    element.addEventListener("scroll", onScroll, { passive: true });
    return () => observer.disconnect();
  }, []);

  return { scroller, isFollowing, scrollToEnd };
}
