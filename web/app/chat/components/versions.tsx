import { ChevronLeft, ChevronRight } from "lucide-preact";
import { IconButton } from "../../ui/index.js";
import { showBranch } from "../actions.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";

/** Plain values only, so that a turn which has not changed is not drawn again. */
interface VersionsProps {
  position: number;
  count: number;
  previous?: string;
  next?: string;
  /** Whether a reply is being written in this chat. */
  busy: boolean;
}

export interface TurnProps extends VersionsProps {
  message: Message;
}

/** Steps between a message and its siblings. `aria-disabled` lets a button keep the focus. */
export function Versions({ position, count, previous, next, busy }: VersionsProps) {
  if (count < 2) return null;
  const step = (target?: string) => ({
    class: "quiet small",
    "aria-disabled": busy || target === undefined,
    onClick: () => target !== undefined && showBranch(target),
  });
  return (
    <span class="versions">
      <IconButton icon={ChevronLeft} label={t.previous} {...step(previous)} />
      <span aria-live="polite">{`${position} / ${count}`}</span>
      <IconButton icon={ChevronRight} label={t.next} {...step(next)} />
    </span>
  );
}
