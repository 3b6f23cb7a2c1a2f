// Formulas, typeset by KaTeX. This module is fetched when a reply first has one.
import katex from "katex";
import { useLayoutEffect, useRef } from "preact/hooks";
import "katex/dist/katex.css";

/** Without `trust`, KaTeX refuses the commands that make links and images. */
const OPTIONS = { trust: false, strict: false, maxSize: 20 };

/** A formula. One that KaTeX cannot parse is shown as its source. */
export function Typeset({ tex, display }: { tex: string; display: boolean }) {
  const span = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    const element = span.current!;
    try {
      katex.render(escapePercentSigns(tex), element, { ...OPTIONS, displayMode: display });
    } catch {
      element.textContent = tex;
    }
  }, [tex, display]);
  useLayoutEffect(() => {
    if (!display) return keepFocusableWhileTooWide(span.current!);
  }, [display]);

  if (display) return <span ref={span} class="formula" tabIndex={0} />;
  return <span ref={span} class="inline-formula" />;
}

/** A model means "per cent" by %, where TeX would drop the rest of the line as a comment. */
function escapePercentSigns(tex: string): string {
  return tex.replace(/\\.|%/g, (found) => (found === "%" ? "\\%" : found));
}

/** Lets the keyboard reach an element whenever it needs scrolling. Returns how to stop that. */
function keepFocusableWhileTooWide(element: HTMLElement): () => void {
  const observer = new ResizeObserver(() => {
    if (element.scrollWidth > element.clientWidth) element.tabIndex = 0;
    else element.removeAttribute("tabindex");
  });
  observer.observe(element);
  return () => observer.disconnect();
}
