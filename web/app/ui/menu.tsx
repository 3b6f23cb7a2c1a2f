import { Ellipsis, type LucideIcon } from "lucide-preact";
import { useId, useRef } from "preact/hooks";
import { IconButton } from "./icon-button.js";

export interface MenuItem {
  icon: LucideIcon;
  label: string;
  run: () => unknown;
  danger?: boolean;
}

const GAP_PIXELS = 4;

/** A button that opens a list of actions. The browser handles Escape, focus and outside clicks. */
export function Menu({ label, items }: { label: string; items: readonly MenuItem[] }) {
  const id = useId();
  const list = useRef<HTMLDivElement>(null);

  /** Puts the list under the button, or over it in the lower half of the window. */
  function place({ currentTarget }: { currentTarget: HTMLElement }) {
    const { top, right, bottom } = currentTarget.getBoundingClientRect();
    const opensDown = bottom < innerHeight / 2;
    Object.assign(list.current!.style, {
      right: `${innerWidth - right}px`,
      top: opensDown ? `${bottom + GAP_PIXELS}px` : "auto",
      bottom: opensDown ? "auto" : `${innerHeight - top + GAP_PIXELS}px`,
    });
  }

  function choose(item: MenuItem) {
    list.current?.hidePopover();
    item.run();
  }

  return (
    <>
      <IconButton icon={Ellipsis} label={label} popovertarget={id} onClick={place} />
      <div ref={list} id={id} class="menu" popover="auto">
        {items.map((item) => (
          <button type="button" class={item.danger ? "danger" : ""} onClick={() => choose(item)}>
            <item.icon />
            {item.label}
          </button>
        ))}
      </div>
    </>
  );
}
