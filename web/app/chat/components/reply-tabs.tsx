// The tabs of a comparison, for a window in which its replies do not fit side by side.
import { Check } from "lucide-preact";
import type { RefObject } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { t } from "../strings.js";
import type { Message } from "../tree.js";

const MIN_COLUMN_REMS = 14;

/** Whether an element is wide enough for this many columns. */
export function useFitsColumns(element: RefObject<HTMLElement | null>, columns: number): boolean {
  const [fits, setFits] = useState(true);
  useLayoutEffect(() => {
    const box = element.current!;
    function measure() {
      const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
      setFits(box.offsetWidth >= columns * MIN_COLUMN_REMS * rem);
    }
    measure();
    const observer = new ResizeObserver(measure);
    observer.observe(box);
    return () => observer.disconnect();
  }, [columns]);
  return fits;
}

/** The element ids by which a reply's tab and its panel name each other. */
export function tabIds({ id }: Message) {
  const name = encodeURIComponent(id); // An imported id may hold a space.
  return { tab: `tab-${name}`, panel: `panel-${name}` };
}

interface Props {
  replies: readonly Message[];
  selectedId: string;
  pickedId?: string;
  onSelect: (reply: Message) => void;
}

/** The list of tabs. Tab enters it at the selected one, and the arrows, Home and End move in it. */
export function ReplyTabs({ replies, selectedId, pickedId, onSelect }: Props) {
  function onKeyDown(event: KeyboardEvent, index: number) {
    const targets: Partial<Record<string, number>> = {
      ArrowLeft: index - 1,
      ArrowRight: (index + 1) % replies.length,
      Home: 0,
      End: -1,
    };
    const target = targets[event.key];
    if (target === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const reply = replies.at(target)!;
    onSelect(reply);
    document.getElementById(tabIds(reply).tab)!.focus();
  }

  return (
    <div class="reply-tabs" role="tablist" aria-label={t.comparison}>
      {replies.map((reply, index) => (
        <button
          key={reply.id}
          type="button"
          role="tab"
          id={tabIds(reply).tab}
          aria-controls={tabIds(reply).panel}
          aria-selected={reply.id === selectedId}
          tabIndex={reply.id === selectedId ? 0 : -1}
          onClick={() => onSelect(reply)}
          onKeyDown={(event) => onKeyDown(event, index)}
        >
          {reply.id === pickedId && <Check />}
          {t.reply(index + 1)}
        </button>
      ))}
    </div>
  );
}
