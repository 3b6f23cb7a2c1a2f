// The dialog that says what a file is and what it will cost, before it is downloaded or loaded.
import { useState } from "preact/hooks";
import type { FileInfo, Quant } from "rwkv-web";
import { hasSameFiles, type ItemSpec, totalBytes } from "../../../downloads/index.js";
import { formatBytes, formatParameters } from "../../i18n/format.js";
import { formatNumber } from "../../i18n/index.js";
import { findItem, storageRefused } from "../../library/index.js";
import { device, fits, proposeQuant, QUANTS } from "../../session/memory.js";
import { loaded } from "../../session/state.js";
import { type Fact, FactList } from "../../ui/index.js";
import { activatePicked, modelNameOf } from "../actions/activate.js";
import { downloadAndUse, runFromServer } from "../actions/download.js";
import { type Candidate, closeDialog } from "../dialog-state.js";
import { t } from "../strings.js";

const MAX_LISTED_UNUSED_TENSORS = 3;

export function Review({ spec, picked, header }: Candidate) {
  const [quant, setQuant] = useState(spec.quant ?? (header && proposeQuant(header.memory)));
  const canStore = !storageRefused.value;
  const [keepCopy, setKeepCopy] = useState(canStore);
  const isModel = spec.kind === "model";
  const item = findItem(spec.id);
  const isStored = item?.complete === true && hasSameFiles(item, spec);
  const isUpdate = item?.complete === true && !isStored;
  const willDownload = !picked && !isStored && canStore;

  function submit(event: Event) {
    event.preventDefault();
    closeDialog();
    const chosen = { ...spec, quant };
    if (picked) void activatePicked(chosen, picked, keepCopy);
    else if (isStored || willDownload) void downloadAndUse(chosen);
    else void runFromServer(chosen);
  }

  return (
    <form class="stack" onSubmit={submit}>
      {!isModel && <p>{t.appliesTo(t.kinds[spec.kind], modelNameOf(loaded.value?.setup))}</p>}
      {isUpdate && <p class="notice">{t.changedThere}</p>}
      <FactList facts={[...(header ? headerFacts(header) : []), ...fileFacts(spec)]} />
      {isModel && !header && <p class="notice">{t.headerUnread}</p>}
      {header && quant && <QuantChoice memory={header.memory} quant={quant} onChoose={setQuant} />}
      {picked && !isStored && canStore && (
        <label class="row small">
          <input type="checkbox" checked={keepCopy} onChange={() => setKeepCopy(!keepCopy)} />
          <span class="grow">{t.keep}</span>
        </label>
      )}
      <div class="row end">
        <button type="button" onClick={closeDialog}>
          {t.cancel}
        </button>
        <button type="submit" class="primary" autofocus>
          {submitLabel(isModel, willDownload)}
        </button>
      </div>
    </form>
  );
}

function submitLabel(isModel: boolean, willDownload: boolean): string {
  if (isModel) return willDownload ? t.downloadAndLoad : t.load;
  return willDownload ? t.downloadAndApply : t.apply;
}

function headerFacts(header: FileInfo): Fact[] {
  const { parameters, layers, width, vocab, unknown } = header;
  const types = Object.entries(header.types).map(([type, count]) => `${type} ×\u00a0${count}`);
  const facts: Fact[] = [
    [t.version, `RWKV-${header.version}`],
    [t.sizes, t.sizesOf(formatParameters(parameters), layers, width, formatNumber(vocab))],
    [t.container, header.container],
    [t.dialect, header.dialect],
    [t.types, types.join(", ")],
    [t.tokenizer, header.tokenizer ?? t.noTokenizer],
  ];
  if (unknown.length > 0) {
    const listed = unknown.slice(0, MAX_LISTED_UNUSED_TENSORS);
    if (unknown.length > listed.length) listed.push("…");
    facts.push([t.unused, listed.join(", ")]);
  }
  return facts;
}

function fileFacts(spec: ItemSpec): Fact[] {
  const facts: Fact[] = [];
  const bytes = totalBytes(spec);
  if (bytes > 0) facts.push([t.fileSize, formatBytes(bytes)]);
  const url = spec.files[0]?.url;
  if (url) {
    const { host } = new URL(url);
    facts.push([t.source, spec.repo ? `${host}/${spec.repo}` : host]);
  }
  return facts;
}

interface QuantChoiceProps {
  /** The bytes that the model takes with each quantisation. */
  memory: FileInfo["memory"];
  quant: Quant;
  onChoose: (quant: Quant) => void;
}

/** The quantisations with their sizes, and a notice if the device is short of memory for one. */
function QuantChoice({ memory, quant, onChoose }: QuantChoiceProps) {
  const budget = formatBytes(device.value?.budget ?? 0);
  // A file that is already quantised gains nothing from some of them.
  const isOffered = (name: Quant) =>
    name === "none" || name === quant || memory[name] < memory.none;
  const chosenFits = fits(memory[quant]);
  return (
    <fieldset class="memory">
      <legend>{t.memory}</legend>
      <div class="quants">
        {QUANTS.filter(isOffered).map((name) => (
          <label>
            <input
              type="radio"
              name="quant"
              checked={name === quant}
              onChange={() => onChoose(name)}
            />
            <span class="grow">{t.quants[name]}</span>
            <span class="muted figures">{formatBytes(memory[name])}</span>
          </label>
        ))}
      </div>
      {!chosenFits && <p class="notice warning">{t.mayNotFit(budget)}</p>}
      {chosenFits && !fits(memory.none) && (
        <p class="notice">{t.proposed(budget, proposeQuant(memory))}</p>
      )}
    </fieldset>
  );
}
