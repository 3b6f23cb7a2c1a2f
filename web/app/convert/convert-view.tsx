import { X } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import type { ConvertFormat } from "rwkv-web";
import { formatBytes } from "../i18n/format.js";
import { Choice, NumberField } from "../ui/fields.js";
import { IconButton, pickFiles } from "../ui/index.js";
import { choices, FORMATS, takesVocabulary } from "./choices.js";
import { Outcome } from "./outcome.js";
import { choose, job } from "./state.js";
import { t } from "./strings.js";
import "./convert.css";

const QUANTS = ["int8", "nf4", "sf4", "none"] as const;
const ALPHA = { min: 0, max: 1e6 };

type FileField = keyof typeof t.files;
const isSingle = (field: FileField) => field === "state" || field === "vocabulary";

function take(field: FileField, files: File[]): void {
  if (files.length) choose({ [field]: isSingle(field) ? files.slice(0, 1) : files });
}

export function ConvertView() {
  const running = job.value.phase === "running";
  const { lora, state, vocabulary, padHead } = choices.value;
  const [hasMore] = useState(padHead || [...lora, ...state, ...vocabulary].length > 0);
  function onDrop(event: DragEvent) {
    const files = [...(event.dataTransfer?.files ?? [])];
    if (!files.length) return;
    event.preventDefault();
    const field = (event.target as Element).closest<HTMLElement>("[data-files]");
    if (!running) take((field?.dataset.files ?? "model") as FileField, files);
  }
  return (
    <div
      class="page convert"
      onDrop={onDrop}
      onDragOver={(event) => event.dataTransfer?.types.includes("Files") && event.preventDefault()}
    >
      <p class="muted">{t.introduction}</p>
      <fieldset class="card stack" disabled={running} aria-labelledby="convert-input">
        <h2 id="convert-input">{t.input}</h2>
        <Files of="model" />
        {choices.value.needsLoraAlpha && (
          <div class="fields">
            <NumberField
              label={t.ownAlpha}
              hint={t.alphaHint}
              range={ALPHA}
              value={choices.value.loraAlpha}
              onChange={(loraAlpha) => choose({ loraAlpha })}
            />
          </div>
        )}
      </fieldset>
      <fieldset class="card stack" disabled={running} aria-labelledby="convert-format">
        <h2 id="convert-format">{t.options}</h2>
        <Format />
        <details open={hasMore}>
          <summary class="small">{t.more}</summary>
          <More />
        </details>
      </fieldset>
      <Outcome />
    </div>
  );
}

function Format() {
  const { to, dtype, quant } = choices.value;
  const { types } = FORMATS[to];
  return (
    <div class="fields">
      <Choice
        label={t.format}
        hint={t.formats[to][1]}
        value={to}
        choices={(Object.keys(FORMATS) as ConvertFormat[]).map((key) => [key, t.formats[key][0]!])}
        onChange={(to) => choose({ to, dtype: FORMATS[to].types?.[0] ?? "" })}
      />
      {types && (
        <Choice
          label={t.type}
          value={dtype}
          choices={types.map((type) => [type, type.toUpperCase() || t.sameType])}
          onChange={(dtype) => choose({ dtype })}
        />
      )}
      {to === "saved" && (
        <Choice
          label={t.quant}
          value={quant}
          choices={QUANTS.map((name) => [name, name === "none" ? t.none : name.toUpperCase()])}
          onChange={(quant) => choose({ quant })}
        />
      )}
      {to === "rwkv7c" && <Flag of="writeTokenizer" />}
    </div>
  );
}

function More() {
  const { to, lora, alpha } = choices.value;
  return (
    <div class="fields">
      <Files of="lora" />
      {lora.length > 0 && (
        <NumberField
          label={t.alpha}
          hint={t.alphaHint}
          range={ALPHA}
          value={alpha}
          onChange={(alpha) => choose({ alpha })}
        />
      )}
      <Files of="state" />
      {takesVocabulary(choices.value) && <Files of="vocabulary" />}
      {to !== "saved" && <Flag of="padHead" />}
    </div>
  );
}

function Files({ of }: { of: FileField }) {
  const id = useId();
  const files = choices.value[of];
  const [label, hint] = t.files[of];
  const pick = async () => take(of, await pickFiles(""));
  return (
    <div class="field" role="group" aria-labelledby={id} data-files={of}>
      <span id={id}>{label}</span>
      <div class="row">
        <button type="button" aria-describedby={id} onClick={() => void pick()}>
          {isSingle(of) ? t.chooseFile : t.chooseFiles}
        </button>
        {files.length > 0 && (
          <>
            <span class="grow truncate small">
              {files.map(({ name }) => name).join(", ")}
              <span class="muted">
                {` · ${formatBytes(files.reduce((sum, { size }) => sum + size, 0))}`}
              </span>
            </span>
            <IconButton
              icon={X}
              label={t.remove}
              class="quiet small"
              onClick={() => choose({ [of]: [] })}
            />
          </>
        )}
      </div>
      <small>{hint}</small>
    </div>
  );
}

function Flag({ of }: { of: keyof typeof t.flags }) {
  const id = useId();
  const [label, hint] = t.flags[of];
  return (
    <div class="field">
      <label class="row">
        <input
          type="checkbox"
          checked={choices.value[of]}
          aria-describedby={id}
          onChange={(event) => choose({ [of]: event.currentTarget.checked })}
        />
        {label}
      </label>
      <small id={id}>{hint}</small>
    </div>
  );
}
