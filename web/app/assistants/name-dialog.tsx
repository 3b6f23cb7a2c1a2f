import { TextDialog } from "../ui/index.js";
import { MAX_NAME_LENGTH } from "./actions.js";
import { t } from "./strings.js";

interface Props {
  title: string;
  initial: string;
  onSave: (name: string) => void;
  onClose: () => void;
}

/** A dialog that asks for an assistant's name. */
export function NameDialog({ title, initial, onSave, onClose }: Props) {
  return (
    <TextDialog title={title} onSave={onSave} onClose={onClose}>
      <span>{t.name}</span>
      <input
        name="text"
        defaultValue={initial.slice(0, MAX_NAME_LENGTH)}
        maxLength={MAX_NAME_LENGTH}
        pattern=".*\S.*"
        autocomplete="off"
        autofocus
        required
        onFocus={(event) => event.currentTarget.select()}
      />
    </TextDialog>
  );
}
