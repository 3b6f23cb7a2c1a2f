// Labelled form fields.
import { useId, useState } from "preact/hooks";
import { formatNumber } from "../i18n/index.js";
import { numberIn, type Range } from "../storage/preference.js";
import { t } from "./strings.js";
import "./fields.css";

interface FieldProps<Value> {
  label: string;
  hint?: string;
  value: Value;
  onChange: (value: Value) => void;
}

/** A drop-down list. Its values may be of any type. */
export function Choice<const Value>(
  props: FieldProps<Value> & { choices: (readonly [Value, label: string])[] },
) {
  const { label, hint, value, onChange, choices } = props;
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select
        id={id}
        aria-describedby={hint && `${id}-hint`}
        value={String(value)}
        onChange={(event) => onChange(choices[event.currentTarget.selectedIndex]![0])}
      >
        {choices.map(([choice, name]) => (
          <option value={String(choice)}>{name}</option>
        ))}
      </select>
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

interface NumberProps extends FieldProps<number | undefined> {
  range: Range;
  placeholder?: string;
}

/**
 * A field for a number, with a slider if its range has one. A number takes effect on Enter or when
 * the field is left. An empty field gives undefined, and a number out of range changes nothing.
 */
export function NumberField({ label, hint, value, onChange, range, placeholder }: NumberProps) {
  const id = useId();
  const [typed, setTyped] = useState<string>();
  const [refused, setRefused] = useState(false);

  function commit({ currentTarget: input }: { currentTarget: HTMLInputElement }) {
    const number = numberIn(range)(input.valueAsNumber);
    const isEmpty = input.value === "" && !input.validity.badInput;
    const isBad = number === undefined && !isEmpty;
    setRefused(isBad);
    if (isBad) return;
    setTyped(undefined);
    onChange(number);
  }

  const { min, max, whole = false, slider } = range;
  const [sliderMin, sliderMax, sliderStep] = slider ?? [];
  return (
    <div class="field">
      <label id={`${id}-label`} for={id}>
        {label}
      </label>
      <div class={slider ? "number with-slider" : "number"}>
        {slider && (
          <input
            type="range"
            aria-labelledby={`${id}-label`}
            min={sliderMin}
            max={sliderMax}
            step={sliderStep}
            value={value ?? sliderMin}
            onInput={commit}
          />
        )}
        <input
          id={id}
          type="number"
          min={min}
          max={max}
          step={whole ? 1 : "any"}
          placeholder={placeholder}
          value={typed ?? value ?? ""}
          aria-invalid={refused}
          aria-describedby={`${id}-hint`}
          onInput={(event) => setTyped(event.currentTarget.value)}
          onChange={commit}
        />
      </div>
      <small id={`${id}-hint`} class={refused ? "refused" : ""} aria-live="polite">
        {refused ? t.outOfRange(formatNumber(min, 2), formatNumber(max), whole) : hint}
      </small>
    </div>
  );
}
