// What a file is and what it will cost, before anything is downloaded or loaded.
import { useState } from "preact/hooks";
import type { FileInfo, Quant } from "rwkv-web";
import { formatNumber } from "../i18n/index.js";
import { hasSameFiles, totalBytes } from "../../downloads/index.js";
import { findItem, storageRefused } from "../library/index.js";
import { device, fits, proposeQuant, QUANTS } from "../session/memory.js";
import { loaded } from "../session/state.js";
import { formatBytes, formatParameters } from "../i18n/format.js";
import { downloadAndUse, runUnstored } from "./getting.js";
import { type Candidate, closePrompt } from "./prompt.js";
import { t } from "./strings.js";
import { nameOfSetup, runPicked } from "./using.js";

export function Review({ described, picked, file }: Candidate) {
  const [quant, setQuant] = useState(described.quant ?? (file && proposeQuant(file.memory)));
  const [keep, setKeep] = useState(!storageRefused.value);
  const isModel = described.kind === "model";
  const known = findItem(described.id);
  const isNewer = !!known?.complete && !hasSameFiles(known, described);
  const stored = known?.complete && !isNewer;
  const fetches = !picked && !stored && !storageRefused.value;
  const url = described.files[0]?.url;
  const bytes = totalBytes(described);
  const facts = [
    ...(file ? factsOf(file) : []),
    bytes > 0 && [t.fileSize, formatBytes(bytes)],
    !!url && [t.source, `${new URL(url).host}${described.repo ? `/${described.repo}` : ""}`],
  ].filter((fact) => fact !== false);

  function submit(event: Event) {
    event.preventDefault();
    closePrompt();
    const chosen = { ...described, quant };
    if (picked) void runPicked(chosen, picked, keep);
    else void (stored || fetches ? downloadAndUse(chosen) : runUnstored(chosen));
  }

  const [here, fetched] = isModel ? [t.load, t.downloadAndLoad] : [t.apply, t.downloadAndApply];
  return (
    <form class="stack" onSubmit={submit}>
      {!isModel && <p>{t.appliesTo(t.kinds[described.kind], nameOfSetup(loaded.value?.setup))}</p>}
      {isNewer && <p class="notice">{t.changedThere}</p>}
      <dl class="facts">
        {facts.map(([name, value]) => (
          <>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </>
        ))}
      </dl>
      {isModel && !file && <p class="notice">{t.headerUnread}</p>}
      {file && quant && <MemoryChoice file={file} quant={quant} onChoose={setQuant} />}
      {picked && !stored && !storageRefused.value && (
        <label class="row small">
          <input type="checkbox" checked={keep} onChange={() => setKeep(!keep)} />
          <span class="grow">{t.keep}</span>
        </label>
      )}
      <div class="row end">
        <button type="button" onClick={closePrompt}>
          {t.cancel}
        </button>
        <button type="submit" class="primary" autofocus>
          {fetches ? fetched : here}
        </button>
      </div>
    </form>
  );
}

function factsOf(file: FileInfo) {
  const { parameters, layers, width, vocab, types, unknown } = file;
  const counted = Object.entries(types).map(([type, count]) => `${type} ×\u00a0${count}`);
  return [
    [t.version, `RWKV-${file.version}`],
    [t.sizes, t.sizesOf(formatParameters(parameters), layers, width, formatNumber(vocab))],
    [t.container, file.container],
    [t.dialect, file.dialect],
    [t.types, counted.join(", ")],
    [t.tokenizer, file.tokenizer ?? t.noTokenizer],
    unknown.length > 0 && [t.unused, unknown.slice(0, 3).join(", ") + (unknown[3] ? ", …" : "")],
  ] satisfies (string[] | false)[];
}

interface ChoiceProps {
  file: FileInfo;
  quant: Quant;
  onChoose: (quant: Quant) => void;
}

function MemoryChoice({ file: { memory }, quant, onChoose }: ChoiceProps) {
  const budget = formatBytes(device.value?.budget ?? 0);
  // A file that is quantised already gains nothing from some of them.
  const offered = QUANTS.filter((q) => q === "none" || q === quant || memory[q] < memory.none);
  return (
    <fieldset class="memory">
      <legend>{t.memory}</legend>
      <div class="quants">
        {offered.map((name) => (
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
      {!fits(memory[quant]) ? (
        <p class="notice warning">{t.mayNotFit(budget)}</p>
      ) : (
        !fits(memory.none) && <p class="notice">{t.proposed(budget, proposeQuant(memory))}</p>
      )}
    </fieldset>
  );
}
