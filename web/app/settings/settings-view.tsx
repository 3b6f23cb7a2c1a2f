import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { ActiveAssistantNote } from "../session/assistant-name.js";
import { defaultSystem } from "../options/reply-options.js";
import { storedStateBytes, trimStates } from "../chat/store/states.js";
import { formatNumber, languageChoice } from "../i18n/index.js";
import { site } from "../session/index.js";
import { notify } from "../ui/index.js";
import { theme } from "./appearance.js";
import { Choice, NumberField } from "../ui/fields.js";
import { StopField } from "../options/stop-field.js";
import * as options from "../options/reply-options.js";
import { t } from "./strings.js";

export function SettingsView() {
  const [resets, setResets] = useState(0); // Fresh fields hold no refused number.
  function reset() {
    notify(t.wasReset, { action: { label: t.undo, run: options.resetReplies() } });
    setResets(resets + 1);
  }
  return (
    <div class="page">
      <Appearance />
      <ActiveAssistantNote />
      <Prompting key={`prompting ${resets}`} />
      <Sampling key={`sampling ${resets}`} />
      <div class="row">
        <button type="button" onClick={reset}>
          {t.reset}
        </button>
      </div>
      <StoredStates />
    </div>
  );
}

function Section({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <section class="card stack">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

function Appearance() {
  return (
    <Section title={t.appearance}>
      <div class="fields">
        <Choice
          label={t.language}
          value={languageChoice.value}
          onChange={(value) => (languageChoice.value = value)}
          choices={[
            ["auto", t.automatic],
            ["en", "English"],
            ["zh", "简体中文"],
          ]}
        />
        <Choice
          label={t.theme}
          value={theme.value}
          onChange={(value) => (theme.value = value)}
          choices={[
            ["auto", t.automatic],
            ["light", t.themes.light],
            ["dark", t.themes.dark],
          ]}
        />
      </div>
    </Section>
  );
}

function Prompting() {
  const { template, maxTokens, systemPrompt, modelDefaults } = options;
  return (
    <Section title={t.prompting}>
      <div class="field">
        <label for="system">{t.system}</label>
        <textarea
          id="system"
          aria-describedby="system-hint"
          rows={3}
          value={defaultSystem.value}
          onInput={(event) => (systemPrompt.value = event.currentTarget.value)}
        />
        <small id="system-hint">{t.systemHint}</small>
      </div>
      {site.value.system && defaultSystem.value !== site.value.system && (
        <div class="row">
          <button type="button" class="small" onClick={() => (systemPrompt.value = false)}>
            {t.siteSystem}
          </button>
        </div>
      )}
      <div class="fields">
        <Choice<typeof template.value>
          label={t.template}
          hint={t.templateHint}
          value={template.value}
          onChange={(value) => (template.value = value)}
          choices={[
            [undefined, t.modelDefault],
            ...options.TEMPLATES.map((name) => [name, t.templates[name]] as const),
          ]}
        />
        <NumberField
          label={t.maxTokens}
          range={options.MAX_TOKENS}
          value={maxTokens.value}
          placeholder={String(modelDefaults.value.max_tokens ?? t.modelDefault)}
          onChange={(value) => (maxTokens.value = value)}
        />
      </div>
      <StopField />
    </Section>
  );
}

type Preset = keyof typeof options.PRESETS;
const PRESET_NAMES = Object.keys(options.PRESETS) as Preset[];
const COMMON_OPTIONS = 4;

function Sampling() {
  const { sampling, seed, PRESETS, SAMPLING_NAMES } = options;
  const matches = (preset: options.Sampling) =>
    SAMPLING_NAMES.every((name) => preset[name] === sampling.value[name]);
  const preset = PRESET_NAMES.find((name) => matches(PRESETS[name]));
  const listed = [...PRESET_NAMES, ...(preset ? [] : (["custom"] as const))];

  const [presetsChosen, setPresetsChosen] = useState(0);
  function choose(name: Preset | "custom") {
    if (name !== "custom") sampling.value = PRESETS[name];
    setPresetsChosen(presetsChosen + 1);
  }

  const fields = SAMPLING_NAMES.map((name) => (
    <NumberField
      key={`${name} ${presetsChosen}`}
      label={t.names[name]}
      hint={t.hints[name]}
      range={options.SAMPLING[name]}
      value={options.effectiveSampling.value[name]}
      onChange={(value) => (sampling.value = { ...sampling.value, [name]: value })}
    />
  ));

  return (
    <Section title={t.sampling}>
      <div class="fields">
        <Choice<Preset | "custom">
          label={t.preset}
          hint={t.presetHint}
          value={preset ?? "custom"}
          onChange={choose}
          choices={listed.map((name) => [name, t.presets[name]])}
        />
        <NumberField
          label={t.seed}
          hint={t.seedHint}
          range={options.SEED}
          placeholder={t.random}
          value={seed.value}
          onChange={(value) => (seed.value = value)}
        />
        {fields.slice(0, COMMON_OPTIONS)}
      </div>
      <details>
        <summary class="small">{t.more}</summary>
        <div class="fields">{fields.slice(COMMON_OPTIONS)}</div>
      </details>
    </Section>
  );
}

function StoredStates() {
  const { stateMegabytes } = options;
  const [bytes, setBytes] = useState<number>();

  function trimTo(megabytes: number) {
    trimStates(megabytes * 1e6)
      .then(storedStateBytes)
      .then(setBytes, () => setBytes(0)); // Refused storage holds nothing.
  }
  useEffect(() => trimTo(stateMegabytes.value), [stateMegabytes.value]);

  return (
    <Section title={t.storage}>
      <p class="muted small">{t.statesHint}</p>
      <div class="fields">
        <NumberField
          label={t.stateLimit}
          hint={bytes === undefined ? undefined : t.statesUsed(formatNumber(bytes / 1e6, 2))}
          range={options.STATE_MEGABYTES}
          value={stateMegabytes.value}
          onChange={(value) => value !== undefined && (stateMegabytes.value = value)}
        />
      </div>
      <div class="row">
        <button type="button" disabled={!bytes} onClick={() => trimTo(0)}>
          {t.clearStates}
        </button>
      </div>
    </Section>
  );
}
