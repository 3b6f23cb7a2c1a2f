import { useState } from "preact/hooks";
import { closeDialog } from "../dialog-state.js";
import { t } from "../strings.js";

const INPUT_PROPS = {
  text: { maxLength: 200 },
  number: { type: "number", step: "any" },
} as const;

interface Props {
  type: keyof typeof INPUT_PROPS;
  label: string;
  /** A paragraph above the field. */
  about?: string;
  initial?: number | string;
  /** Called with what was typed, once the dialog has closed. */
  onSubmit: (value: string) => unknown;
}

/** The body of a dialog that asks for one number or one name. */
export function ValueForm({ type, label, about, initial = "", onSubmit }: Props) {
  const [value, setValue] = useState(String(initial));

  function submit(event: Event) {
    event.preventDefault();
    closeDialog();
    onSubmit(value);
  }

  return (
    <form class="stack" onSubmit={submit}>
      {about && <p>{about}</p>}
      <label class="field">
        <span>{label}</span>
        <input
          {...INPUT_PROPS[type]}
          required
          autofocus
          value={value}
          onInput={(event) => setValue(event.currentTarget.value)}
        />
      </label>
      <div class="row end">
        <button type="button" onClick={closeDialog}>
          {t.cancel}
        </button>
        <button type="submit" class="primary">
          {t.apply}
        </button>
      </div>
    </form>
  );
}
