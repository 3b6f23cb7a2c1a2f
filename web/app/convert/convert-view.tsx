// The Convert view: the input and the options. `outcome.tsx` shows the output.
import { X } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import type { ConvertFormat } from "rwkv-web";
import { type Receiver, useDroppedFiles } from "../files/receivers.js";
import { formatBytes } from "../i18n/format.js";
import { Choice, NumberField } from "../ui/fields.js";
import { readDrop } from "../ui/folders.js";
import { IconButton, pickFiles } from "../ui/index.js";
import { choices, FORMATS, takesVocabulary } from "./choices.js";
import { Outcome } from "./outcome.js";
import { choose, job } from "./job.js";
import { t } from "./strings.js";
import "./convert.css";

const QUANTS = ["int8", "nf4", "sf4", "none"] as const;
const ALPHA_RANGE = { min: 0, max: 1e6 };
const LAYOUTS = ["", "canonical", "web-rwkv"] as const;

/** A choice whose value is a list of files. */
type FileChoice = keyof typeof t.files;

function takesOneFile(name: FileChoice): boolean {
  return name === "state" || name === "vocabulary";
}

function chooseFiles(name: FileChoice, files: File[]): void {
  if (files.length === 0 || job.value.phase === "running") return;
  choose({ [name]: takesOneFile(name) ? files.slice(0, 1) : files });
}

/** A drop outside the fields is taken as the model. */
const DROPPED_MODEL: Receiver = {
  kinds: ["weights", "other"],
  open: ({ files }) => chooseFiles("model", files),
};

function allowFileDrop(event: DragEvent): void {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
}

export function ConvertView() {
  const running = job.value.phase === "running";
  const { lora, state, vocabulary, padHead } = choices.value;
  // Coming back to the view, no choice that is in force starts out hidden.
  const [startsOpen] = useState(padHead || [...lora, ...state, ...vocabulary].length > 0);
  useDroppedFiles(DROPPED_MODEL);
  return (
    <div class="page convert" onDragOver={allowFileDrop}>
      <p class="muted">{t.introduction}</p>
      <fieldset class="card stack" disabled={running} aria-labelledby="convert-input">
        <h2 id="convert-input">{t.input}</h2>
        <FilesField name="model" />
        <InputQuestions />
      </fieldset>
      <fieldset class="card stack" disabled={running} aria-labelledby="convert-format">
        <h2 id="convert-format">{t.options}</h2>
        <FormatFields />
        <details open={startsOpen}>
          <summary class="small">{t.more}</summary>
          <MergeFields />
        </details>
      </fieldset>
      <Outcome />
    </div>
  );
}

/** The fields for what the chosen files turned out not to say of themselves. */
function InputQuestions() {
  const { to, needsLoraAlpha, loraAlpha, layout } = choices.value;
  if (!needsLoraAlpha && layout === undefined) return null;
  return (
    <div class="fields">
      {needsLoraAlpha && (
        <NumberField
          label={to === "peft" ? t.alpha : t.ownAlpha}
          hint={t.alphaHint}
          range={ALPHA_RANGE}
          value={loraAlpha}
          onChange={(loraAlpha) => choose({ loraAlpha })}
        />
      )}
      {layout !== undefined && (
        <Choice
          label={t.layout.label}
          hint={t.layout.hint}
          value={layout}
          choices={LAYOUTS.map((name) => [name, t.layouts[name]])}
          onChange={(layout) => choose({ layout })}
        />
      )}
    </div>
  );
}

/** The output's format, and the options that go with it. */
function FormatFields() {
  const { to, dtype, quant } = choices.value;
  const { types } = FORMATS[to];
  return (
    <div class="fields">
      <Choice
        label={t.format}
        hint={t.formats[to].hint}
        value={to}
        choices={(Object.keys(FORMATS) as ConvertFormat[]).map((key) => [
          key,
          t.formats[key].label,
        ])}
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
      {to === "rwkv7c" && <FlagField name="writeTokenizer" />}
    </div>
  );
}

/** The files to merge into the model, and the rarer options. */
function MergeFields() {
  const { to, lora, alpha } = choices.value;
  return (
    <div class="fields">
      <FilesField name="lora" />
      {lora.length > 0 && (
        <NumberField
          label={t.alpha}
          hint={t.alphaHint}
          range={ALPHA_RANGE}
          value={alpha}
          onChange={(alpha) => choose({ alpha })}
        />
      )}
      <FilesField name="state" />
      {takesVocabulary(choices.value) && <FilesField name="vocabulary" />}
      {to !== "saved" && <FlagField name="padHead" />}
    </div>
  );
}

/** A button that picks files, beside the names of those that are chosen. */
function FilesField({ name }: { name: FileChoice }) {
  const id = useId();
  const files = choices.value[name];
  const { label, hint } = t.files[name];
  const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
  const pick = async () => chooseFiles(name, await pickFiles(""));

  async function onDrop(event: DragEvent) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    chooseFiles(name, (await readDrop(event.dataTransfer)).files);
  }

  return (
    <div class="field" role="group" aria-labelledby={id} onDrop={onDrop}>
      <span id={id}>{label}</span>
      <div class="row">
        <button type="button" aria-describedby={id} onClick={() => void pick()}>
          {takesOneFile(name) ? t.chooseFile : t.chooseFiles}
        </button>
        {files.length > 0 && (
          <>
            <span class="grow truncate small">
              {files.map((file) => file.name).join(", ")}
              <span class="muted">{` · ${formatBytes(totalBytes)}`}</span>
            </span>
            <IconButton
              icon={X}
              label={t.remove}
              class="quiet small"
              onClick={() => choose({ [name]: [] })}
            />
          </>
        )}
      </div>
      <small>{hint}</small>
    </div>
  );
}

/** A checkbox with its hint. */
function FlagField({ name }: { name: keyof typeof t.flags }) {
  const id = useId();
  const { label, hint } = t.flags[name];
  return (
    <div class="field">
      <label class="row">
        <input
          type="checkbox"
          checked={choices.value[name]}
          aria-describedby={id}
          onChange={(event) => choose({ [name]: event.currentTarget.checked })}
        />
        {label}
      </label>
      <small id={id}>{hint}</small>
    </div>
  );
}
