import katex from "katex";
import { useLayoutEffect, useRef } from "preact/hooks";
import "katex/dist/katex.css";

/** Without `trust`, KaTeX refuses the commands that make links and images. */
const OPTIONS = { trust: false, strict: false, maxSize: 20 };

export function Typeset({ tex, display }: { tex: string; display: boolean }) {
  const holder = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    try {
      katex.render(tex, holder.current!, { ...OPTIONS, displayMode: display });
    } catch {
      holder.current!.textContent = tex;
    }
  }, [tex, display]);
  return display ? <span ref={holder} class="formula" tabIndex={0} /> : <span ref={holder} />;
}
