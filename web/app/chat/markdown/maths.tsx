import katex from "katex";
import { useLayoutEffect, useRef } from "preact/hooks";
import "katex/dist/katex.css";

/** Without `trust`, KaTeX refuses the commands that make links and images. */
const OPTIONS = { trust: false, strict: false, maxSize: 20 };

export function Typeset({ tex, display }: { tex: string; display: boolean }) {
  const holder = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    const box = holder.current!;
    // A model means "per cent", where TeX would drop the rest of the line as a comment.
    const escaped = tex.replace(/\\.|%/g, (found) => (found === "%" ? "\\%" : found));
    try {
      katex.render(escaped, box, { ...OPTIONS, displayMode: display });
    } catch {
      box.textContent = tex;
    }
  }, [tex, display]);
  useLayoutEffect(() => {
    if (display) return;
    // The keyboard stops at a formula in a line only while it is too wide for the line.
    const box = holder.current!;
    const watcher = new ResizeObserver(() =>
      box.scrollWidth > box.clientWidth ? (box.tabIndex = 0) : box.removeAttribute("tabindex"),
    );
    watcher.observe(box);
    return () => watcher.disconnect();
  }, [display]);
  return display ? (
    <span ref={holder} class="formula" tabIndex={0} />
  ) : (
    <span ref={holder} class="inline-formula" />
  );
}
