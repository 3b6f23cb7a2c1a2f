import { useState } from "preact/hooks";
import { Choice, NumberField } from "../ui/fields.js";
import {
  choices,
  choose,
  FREE,
  MATRIX_SETS,
  METHODS,
  type NumberName,
  NUMBERS,
} from "./choices.js";
import { run, running } from "./state.js";
import { t } from "./strings.js";

const MORE = [...FREE.slice(1), "batch", "maxLength", "heldOut", "seed"] as const;

export function MethodCard() {
  const { method, matrices } = choices.value;
  const [hasMore] = useState(MORE.some((name) => choices.value[name] !== undefined));
  return (
    <section class="card stack" aria-labelledby="tune-method">
      <h2 id="tune-method">{t.how}</h2>
      <div class="fields">
        <fieldset disabled={!!run.value}>
          <Choice
            label={t.method}
            hint={t.methods[method][1]}
            value={method}
            choices={METHODS.map((name) => [name, t.methods[name][0]!])}
            onChange={(method) => choose({ method })}
          />
        </fieldset>
        <Figure name="steps" />
      </div>
      <details open={hasMore}>
        <summary class="small">{t.more}</summary>
        <div class="fields">
          {method === "lora" && (
            <>
              <Figure name="rank" />
              <Figure name="alpha" />
              <fieldset disabled={!!run.value}>
                <Choice
                  label={t.matrices}
                  value={matrices}
                  choices={MATRIX_SETS.map((name) => [name, t.matrixSets[name]])}
                  onChange={(matrices) => choose({ matrices })}
                />
              </fieldset>
            </>
          )}
          {MORE.map((name) => (
            <Figure key={name} name={name} />
          ))}
        </div>
      </details>
    </section>
  );
}

function Figure({ name }: { name: NumberName }) {
  const [label, hint] = t.numbers[name];
  return (
    <fieldset disabled={!!(FREE.includes(name) ? running.value : run.value)}>
      <NumberField
        label={label!}
        hint={hint}
        placeholder={t.automatic}
        range={NUMBERS[name]}
        value={choices.value[name]}
        onChange={(value) => choose({ [name]: value })}
      />
    </fieldset>
  );
}
