// The Models view's card for the model in use, with what can be changed about it.
import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useId, useState } from "preact/hooks";
import type { FileInfo, Quant } from "rwkv-web";
import { prefersCpu, QUANTS } from "../../session/memory.js";
import { BACKEND_NAMES, modelName, partName } from "../../session/description.js";
import type { Adapter, Part, Setup } from "../../session/setup.js";
import { engine, info, loaded, requestLora } from "../../session/state.js";
import { IconButton } from "../../ui/index.js";
import { controlLabels } from "../../i18n/controls.js";
import { formatBytes, joinDetails } from "../../i18n/format.js";
import { chooseFiles } from "../actions/file-picker.js";
import { showDialog } from "../dialog-state.js";
import { t } from "../strings.js";
import { deactivate, loadOnBackend, requantise } from "../actions/activate.js";

export function CurrentModel() {
  const model = info.value;
  if (!model || !loaded.value) return null;
  const { setup, file: header } = loaded.value;
  const { lora = [], state, tokenizer, quant = "none" } = setup;

  return (
    <section class="card current" aria-label={t.inUse}>
      <div class="entry">
        <div class="grow">
          <p class="small muted">{t.inUse}</p>
          <h2>{modelName(setup)}</h2>
          <p class="small muted">
            {joinDetails(
              `RWKV-${model.version}`,
              t.layers(model.layers),
              t.inMemory(formatBytes(header?.memory[quant] ?? model.weightBytes)),
              BACKEND_NAMES[model.backend],
            )}
          </p>
        </div>
        <a class="button" href="#/">
          {t.startChat}
        </a>
      </div>
      <fieldset class="model-settings" disabled={!engine.value}>
        <Quantisation key={`${model.name} ${quant}`} quant={quant} header={header} />
        <Setting label={t.adapters} action={controlLabels.lora} run={() => chooseFiles("adapter")}>
          {setup.loraAlpha !== undefined && <OwnLoraChip setup={setup} />}
          {lora.map((adapter, index) => (
            <AdapterChip
              adapter={adapter}
              alpha={adapter.alpha ?? (model.lora[index] ?? requestLora.value)?.alpha}
            />
          ))}
          {lora.length === 0 && setup.loraAlpha === undefined && (
            <span class="muted">{t.none}</span>
          )}
        </Setting>
        <Setting label={t.state} action={controlLabels.state} run={() => chooseFiles("state")}>
          {state ? <Chip part={state} /> : <span class="muted">{t.none}</span>}
        </Setting>
        <Setting
          label={t.vocabulary}
          action={controlLabels.tokenizer}
          run={() => chooseFiles("vocabulary")}
        >
          {typeof tokenizer === "object" ? (
            <Chip part={tokenizer} />
          ) : (
            <span class="muted">{model.tokenizer ?? t.none}</span>
          )}
        </Setting>
        {prefersCpu.value && model.backend === "cpu" && (
          <Setting label={t.processor} action={t.useGpu} run={() => loadOnBackend("auto", setup)}>
            <span class="muted">{t.cpuChosen}</span>
          </Setting>
        )}
      </fieldset>
    </section>
  );
}

/** The list of quantisations. A button applies the choice, since each arrow key would load anew. */
function Quantisation({ quant, header }: { quant: Quant; header?: FileInfo }) {
  const [chosen, setChosen] = useState(quant);
  const id = useId();
  return (
    <div class="setting">
      <label for={id}>{controlLabels.quant}</label>
      <div class="row">
        <select
          id={id}
          value={chosen}
          title={t.quantisationHint}
          onChange={(event) => setChosen(event.currentTarget.value as Quant)}
        >
          {QUANTS.map((name) => (
            <option value={name}>
              {joinDetails(t.quants[name], header && formatBytes(header.memory[name]))}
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

/** One line of the card: a label, what is in use, and the button that changes it. */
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

/** The LoRA that a model's own file holds unmerged, with a button that changes its alpha. */
function OwnLoraChip({ setup }: { setup: Setup }) {
  return (
    <span class="chip">
      <span class="truncate">{t.ownLora}</span>
      <button
        type="button"
        class="quiet small"
        title={t.changeAlpha(modelName(setup))}
        onClick={() => showDialog({ type: "model-alpha", setup })}
      >
        alpha {setup.loraAlpha}
      </button>
    </span>
  );
}

/** An adapter in use, with buttons that change its alpha and its strength. */
function AdapterChip({ adapter, alpha }: { adapter: Adapter; alpha?: number | null }) {
  const { part, strength = 1 } = adapter;
  return (
    <Chip part={part}>
      {alpha != null && (
        <button
          type="button"
          class="quiet small"
          title={t.changeAlpha(partName(part))}
          onClick={() => showDialog({ type: "alpha", adapter: { ...adapter, alpha } })}
        >
          alpha {alpha}
        </button>
      )}
      <button
        type="button"
        class="quiet small"
        title={t.changeStrength(partName(part))}
        onClick={() => showDialog({ type: "strength", adapter })}
      >
        × {strength}
      </button>
    </Chip>
  );
}

/** A file in use, with a button that takes it out of use. */
function Chip({ part, children }: { part: Part; children?: ComponentChildren }) {
  return (
    <span class="chip">
      <span class="truncate">{partName(part)}</span>
      {children}
      <IconButton
        icon={X}
        label={t.removePart(partName(part))}
        class="quiet small"
        onClick={() => deactivate(part)}
      />
    </span>
  );
}
