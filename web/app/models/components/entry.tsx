// The rows of the lists of models and assistants.
import type { ComponentChildren } from "preact";
import { t } from "../strings.js";

interface EntryProps {
  name: string;
  detail: string;
  badge?: ComponentChildren;
  /** The row's buttons. */
  children: ComponentChildren;
}

/** One row: a name, a line of details, and buttons at the end. */
export function Entry({ name, detail, badge, children }: EntryProps) {
  return (
    <li class="entry">
      <div class="grow">
        <p class="entry-name">
          <span>{name}</span> {badge}
        </p>
        <p class="small muted">{detail}</p>
      </div>
      <div class="entry-actions">{children}</div>
    </li>
  );
}

/** A row's "Use" button. It stays the same element as it turns into "In use", to keep the focus. */
export function UseButton(props: { name: string; inUse: boolean; run: () => unknown }) {
  const { name, inUse, run } = props;
  return (
    <button
      type="button"
      class={inUse ? "in-use" : ""}
      aria-label={inUse ? undefined : t.useName(name)}
      aria-disabled={inUse}
      onClick={inUse ? undefined : () => run()}
    >
      {inUse ? t.inUse : t.use}
    </button>
  );
}
