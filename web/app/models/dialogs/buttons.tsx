import { closeDialog } from "../dialog-state.js";

interface Props {
  cancelLabel: string;
  /** The dialog closes before it runs. */
  action?: { label: string; run: () => unknown };
  /** The CSS class of the action's button. */
  look?: "primary" | "danger" | "";
}

/** The buttons at the foot of a dialog. The one that only closes it has the focus. */
export function DialogButtons({ cancelLabel, action, look = "primary" }: Props) {
  function confirm() {
    closeDialog();
    action?.run();
  }

  return (
    <div class="row end">
      <button type="button" autofocus onClick={closeDialog}>
        {cancelLabel}
      </button>
      {action && (
        <button type="button" class={look} onClick={confirm}>
          {action.label}
        </button>
      )}
    </div>
  );
}
