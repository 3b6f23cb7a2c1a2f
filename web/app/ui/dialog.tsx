import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "./icon-button.js";
import { t } from "./strings.js";

interface Props {
  title: string;
  /** Called for Escape and for the close button. The caller then stops drawing the dialog. */
  onClose: () => void;
  children: ComponentChildren;
}

/** A modal dialog that is open for as long as it is drawn. */
export function Dialog({ title, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    return () => queueMicrotask(() => opener instanceof HTMLElement && opener.focus());
  }, []);

  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={onClose}>
      <div class="stack">
        <div class="row">
          <h2 id={titleId} class="grow">
            {title}
          </h2>
          <IconButton icon={X} label={t.close} class="quiet small" onClick={onClose} />
        </div>
        {children}
      </div>
    </dialog>
  );
}
