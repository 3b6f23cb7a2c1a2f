import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "./icon-button.js";
import { t } from "./strings.js";

interface DialogProps {
  title: string;
  /** Called for Escape and for the close button. The caller then stops rendering the dialog. */
  onClose: () => void;
  children: ComponentChildren;
}

/** A modal dialog that is open for as long as it is rendered. It gives the focus back afterwards. */
export function Dialog({ title, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    // The opener is inert until the dialog has left the document.
    return () => queueMicrotask(() => opener?.focus());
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

interface TextDialogProps extends DialogProps {
  onSave: (text: string) => void;
  /** A label, and an input or a text area whose name is `text`. */
  children: ComponentChildren;
}

/** A dialog that edits one text, with Cancel and Save. */
export function TextDialog({ title, onSave, onClose, children }: TextDialogProps) {
  function submit(event: Event) {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    onSave(String(form.get("text")).trim());
    onClose();
  }

  return (
    <Dialog title={title} onClose={onClose}>
      <form class="stack" onSubmit={submit}>
        <label class="field">{children}</label>
        <div class="row end">
          <button type="button" onClick={onClose}>
            {t.cancel}
          </button>
          <button class="primary">{t.save}</button>
        </div>
      </form>
    </Dialog>
  );
}
