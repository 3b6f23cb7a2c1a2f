import { ChevronLeft, ChevronRight } from "lucide-preact";
import { IconButton } from "../../ui/index.js";
import { showVersion } from "../actions.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";

/** A message's place among its siblings, which are its other versions. */
interface VersionsProps {
  /** Counted from 1. */
  position: number;
  count: number;
  previousId?: string;
  nextId?: string;
  /** Whether the chat may not be changed now, as while a reply is being written. */
  busy: boolean;
}

/** What a question or a reply is given. The props are flat, so an unchanged turn skips rendering. */
export interface TurnProps extends VersionsProps {
  chatId: string;
  message: Message;
  /** Whether it ends the branch that is shown. */
  isLast: boolean;
}

/** The arrows around "2 / 3" that step through a message's versions. */
export function Versions({ position, count, previousId, nextId, busy }: VersionsProps) {
  if (count < 2) return null;

  // With `disabled`, a button would lose the focus on reaching the first or the last version.
  const buttonTo = (id: string | undefined) => ({
    class: "quiet small",
    "aria-disabled": busy || id === undefined,
    onClick() {
      if (id !== undefined) showVersion(id);
    },
  });
  return (
    <span class="versions">
      <IconButton icon={ChevronLeft} label={t.previous} {...buttonTo(previousId)} />
      <span aria-live="polite">{`${position} / ${count}`}</span>
      <IconButton icon={ChevronRight} label={t.next} {...buttonTo(nextId)} />
    </span>
  );
}
