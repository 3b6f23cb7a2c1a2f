// The model in use, and what can be changed about it.
import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useId, useState } from "preact/hooks";
import type { FileInfo, Quant } from "rwkv-web";
import { prefersCpu, QUANTS } from "../session/memory.js";
import type { Adapter, Part } from "../session/setup.js";
import { engine, info, loaded } from "../session/state.js";
import { IconButton } from "../ui/index.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { chooseFiles } from "./picking.js";
import { prompt } from "./prompt.js";
import { t } from "./strings.js";
import { moveTo, requantise, stopUsing } from "./using.js";

export function CurrentModel() {
  const model = info.value;
  if (!model || !loaded.value) return null;
  const { setup, file } = loaded.value;
  const { lora = [], state, tokenizer, quant = "none" } = setup;

  return (
    <section class="card current" aria-label={t.inUse}>
      <div class="entry">
        <div class="grow">
          <p class="small muted">{t.inUse}</p>
          <h2>{setup.model?.name ?? t.starter}</h2>
          <p class="small muted">
            {joinDetails(
              `RWKV-${model.version}`,
              t.layers(model.layers),
              t.inMemory(formatBytes(file?.memory[quant] ?? model.weightBytes)),
              model.backend === "cpu" ? "CPU" : "WebGPU",
            )}
          </p>
        </div>
        <a class="button" href="#/">
          {t.startChat}
        </a>
      </div>
      <fieldset class="tuning" disabled={!engine.value}>
        <Quantisation key={`${model.name} ${quant}`} quant={quant} file={file} />
        <Setting label={t.adapters} action={t.addAdapter} run={() => chooseFiles("adapter")}>
          {setup.loraAlpha !== undefined && (
            <span class="chip">
              <span class="truncate">{t.ownLora}</span>
              <button
                type="button"
                class="quiet small"
                title={t.changeAlpha(model.name)}
                onClick={() => (prompt.value = { type: "model-alpha", setup })}
              >
                alpha {setup.loraAlpha}
              </button>
            </span>
          )}
          {lora.map((adapter, index) => (
            <AdapterChip adapter={adapter} alpha={adapter.alpha ?? model.lora[index]?.alpha} />
          ))}
          {!lora.length && setup.loraAlpha === undefined && <span class="muted">{t.none}</span>}
        </Setting>
        <Setting label={t.state} action={t.chooseState} run={() => chooseFiles("state")}>
          {state ? <Chip part={state} /> : <span class="muted">{t.none}</span>}
        </Setting>
        <Setting
          label={t.vocabulary}
          action={t.chooseVocabulary}
          run={() => chooseFiles("vocabulary")}
        >
          {typeof tokenizer === "object" ? (
            <Chip part={tokenizer} />
          ) : (
            <span class="muted">{model.tokenizer ?? t.none}</span>
          )}
        </Setting>
        {prefersCpu.value && model.backend === "cpu" && (
          <Setting label={t.processor} action={t.useGpu} run={() => moveTo("auto", setup)}>
            <span class="muted">{t.cpuChosen}</span>
          </Setting>
        )}
      </fieldset>
    </section>
  );
}

/** Applied by a button, since the arrow keys change a select at every step. */
function Quantisation({ quant, file }: { quant: Quant; file?: FileInfo }) {
  const [chosen, setChosen] = useState(quant);
  const id = useId();
  return (
    <div class="setting">
      <label for={id}>{t.quantisation}</label>
      <div class="row">
        <select
          id={id}
          value={chosen}
          title={t.quantisationHint}
          onChange={(event) => setChosen(event.currentTarget.value as Quant)}
        >
          {QUANTS.map((name) => (
            <option value={name}>
              {joinDetails(t.quants[name], file && formatBytes(file.memory[name]))}
            </option>
          ))}
        </select>
        {chosen !== quant && (
          <button type="button" class="primary" onClick={() => requantise(chosen)}>
            {t.apply}
          </button>
        )}
      </div>
    </div>
  );
}

interface SettingProps {
  label: string;
  action: string;
  run: () => unknown;
  children: ComponentChildren;
}

function Setting({ label, action, run, children }: SettingProps) {
  return (
    <div class="setting" role="group" aria-label={label}>
      <span>{label}</span>
      <div class="row">{children}</div>
      <button type="button" class="quiet small" onClick={run}>
        {action}
      </button>
    </div>
  );
}

function AdapterChip({ adapter, alpha }: { adapter: Adapter; alpha?: number | null }) {
  const { part, strength = 1 } = adapter;
  return (
    <Chip part={part}>
      {alpha != null && (
        <button
          type="button"
          class="quiet small"
          title={t.changeAlpha(part.name)}
          onClick={() => (prompt.value = { type: "alpha", adapter: { ...adapter, alpha } })}
        >
          alpha {alpha}
        </button>
      )}
      <button
        type="button"
        class="quiet small"
        title={t.changeStrength(part.name)}
        onClick={() => (prompt.value = { type: "strength", adapter })}
      >
        × {strength}
      </button>
    </Chip>
  );
}

function Chip({ part, children }: { part: Part; children?: ComponentChildren }) {
  return (
    <span class="chip">
      <span class="truncate">{part.name}</span>
      {children}
      <IconButton
        icon={X}
        label={t.removePart(part.name)}
        class="quiet small"
        onClick={() => stopUsing(part)}
      />
    </span>
  );
}
