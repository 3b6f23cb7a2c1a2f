// The form for the method and its options.
import { useState } from "preact/hooks";
import { Choice, NumberField } from "../ui/fields.js";
import {
  choices,
  updateChoices,
  CHANGEABLE_ON_RESUME,
  MATRIX_SETS,
  METHODS,
  type NumberName,
  NUMBERS,
} from "./choices.js";
import { isTraining } from "./current-run.js";
import { hasRun } from "./stored-run.js";
import { t } from "./strings.js";

const MORE_OPTIONS: readonly NumberName[] = [
  "learningRate",
  "finalLearningRate",
  "warmup",
  "clip",
  "batch",
  "maxLength",
  "heldOut",
  "seed",
];

export function MethodCard() {
  const { method, matrices, forPairs } = choices.value;
  // Only when the view opens: the section must not close while its last number is being erased.
  const [startsOpen] = useState(MORE_OPTIONS.some((name) => choices.value[name] !== undefined));
  return (
    <section class="card stack" aria-labelledby="tune-method">
      <h2 id="tune-method">{t.how}</h2>
      {forPairs && <p class="small muted">{t.aboutDpo}</p>}
      <div class="fields">
        <fieldset disabled={hasRun.value}>
          <Choice
            label={t.method}
            hint={t.methods[method][1]}
            value={method}
            choices={METHODS.map((name) => [name, t.methods[name][0]!])}
            onChange={(method) => updateChoices({ method })}
          />
        </fieldset>
        <NumberChoice name="steps" />
      </div>
      <details open={startsOpen}>
        <summary class="small">{t.more}</summary>
        <div class="fields">
          {method === "lora" && (
            <>
              <NumberChoice name="rank" />
              <NumberChoice name="alpha" />
              <fieldset disabled={hasRun.value}>
                <Choice
                  label={t.matrices}
                  value={matrices}
                  choices={MATRIX_SETS.map((name) => [name, t.matrixSets[name]])}
                  onChange={(matrices) => updateChoices({ matrices })}
                />
              </fieldset>
            </>
          )}
          {forPairs && (
            <>
              <NumberChoice name="beta" />
              <NumberChoice name="ordinaryLimit" />
            </>
          )}
          {MORE_OPTIONS.map((name) => (
            <NumberChoice key={name} name={name} />
          ))}
        </div>
      </details>
    </section>
  );
}

function NumberChoice({ name }: { name: NumberName }) {
  const [label, hint] = t.numbers[name];
  const isLocked = CHANGEABLE_ON_RESUME.includes(name) ? isTraining.value : hasRun.value;
  return (
    <fieldset disabled={isLocked}>
      <NumberField
        label={label!}
        hint={hint}
        placeholder={t.automatic}
        range={NUMBERS[name]}
        value={choices.value[name]}
        onChange={(value) => updateChoices({ [name]: value })}
      />
    </fieldset>
  );
}
