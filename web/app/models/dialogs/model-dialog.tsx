// Renders whichever dialog ../dialog-state.ts says is open. Their code is fetched for the first one.
import { Dialog, lazy } from "../../ui/index.js";
import { closeDialog, dialog } from "../dialog-state.js";
import { t } from "../strings.js";

const contents = lazy(() => import("./contents.js"));

export function ModelDialog() {
  const state = dialog.value;
  if (!state) return null;
  if (contents.failed) {
    return (
      <Dialog title={t.cannotOpen} onClose={closeDialog}>
        <p role="alert">{t.dialogNotFetched}</p>
      </Dialog>
    );
  }
  if (!contents.value) return null;
  const { title, body } = contents.value.contentsOf(state);
  return (
    <Dialog key={state.type} title={title} onClose={closeDialog}>
      {body}
    </Dialog>
  );
}
