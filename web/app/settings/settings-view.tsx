// The Settings view.
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import {
  evictStates,
  STATE_LIMIT_RANGE,
  stateLimit,
  storedStateBytes,
} from "../chat/store/states.js";
import { formatNumber, languageChoice } from "../i18n/index.js";
import { TunedSystemNotice } from "../models/index.js";
import {
  defaults,
  defaultSystem,
  effectiveSampling,
  MAX_TOKENS_RANGE,
  maxTokens,
  resetSettings,
  sampling,
  seed,
  SEED_RANGE,
  systemPrompt,
  template,
  TEMPLATES,
  USE_SITE_SYSTEM,
} from "../options/reply-options.js";
import {
  matchingPreset,
  PRESET_NAMES,
  type PresetName,
  PRESETS,
  SAMPLING_NAMES,
  samplingRange,
} from "../options/sampling.js";
import { StopField } from "../options/stop-field.js";
import { ActiveAssistantNote } from "../session/assistant-name.js";
import { site } from "../session/index.js";
import { Choice, NumberField } from "../ui/fields.js";
import { Action, notify } from "../ui/index.js";
import { theme } from "./appearance.js";
import { t } from "./strings.js";

/** How many sampling options are shown at first. The rest are under "More". */
const COMMON_SAMPLING_OPTIONS = 4;

export function SettingsView() {
  // A new key gives the sections fresh fields, which hold no refused input.
  const [resetCount, setResetCount] = useState(0);

  function reset() {
    const undo = resetSettings();
    notify(t.wasReset, { action: { label: t.undo, run: undo } });
    setResetCount(resetCount + 1);
  }

  return (
    <div class="page">
      <AppearanceSection />
      <ActiveAssistantNote />
      <PromptSection key={`prompt ${resetCount}`} />
      <SamplingSection key={`sampling ${resetCount}`} />
      <div class="row">
        <button type="button" onClick={reset}>
          {t.reset}
        </button>
      </div>
      <StoredStatesSection />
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

function AppearanceSection() {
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

function PromptSection() {
  const siteSystem = site.value.system;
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
      <TunedSystemNotice
        system={defaultSystem.value}
        setSystem={(system) => (systemPrompt.value = system)}
      />
      {siteSystem && defaultSystem.value !== siteSystem && (
        <div class="row">
          <Action label={t.siteSystem} run={() => (systemPrompt.value = USE_SITE_SYSTEM)} />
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
            ...TEMPLATES.map((name) => [name, t.templates[name]] as const),
          ]}
        />
        <NumberField
          label={t.maxTokens}
          range={MAX_TOKENS_RANGE}
          value={maxTokens.value}
          placeholder={String(defaults.value.max_tokens ?? t.modelDefault)}
          onChange={(value) => (maxTokens.value = value)}
        />
      </div>
      <StopField />
    </Section>
  );
}

function SamplingSection() {
  // As with a reset, choosing a preset gives fresh fields.
  const [choiceCount, setChoiceCount] = useState(0);
  const preset = matchingPreset(sampling.value) ?? "custom";
  const listedPresets: (PresetName | "custom")[] = [...PRESET_NAMES];
  if (preset === "custom") listedPresets.push(preset);

  function choosePreset(name: PresetName | "custom") {
    if (name !== "custom") sampling.value = PRESETS[name];
    setChoiceCount(choiceCount + 1);
  }

  const fields = SAMPLING_NAMES.map((name) => (
    <NumberField
      key={`${name} ${choiceCount}`}
      label={t.names[name]}
      hint={t.hints[name]}
      range={samplingRange(name)}
      value={effectiveSampling.value[name]}
      onChange={(value) => (sampling.value = { ...sampling.value, [name]: value })}
    />
  ));

  return (
    <Section title={t.sampling}>
      <div class="fields">
        <Choice<PresetName | "custom">
          label={t.preset}
          hint={t.presetHint}
          value={preset}
          onChange={choosePreset}
          choices={listedPresets.map((name) => [name, t.presets[name]])}
        />
        <NumberField
          label={t.seed}
          hint={t.seedHint}
          range={SEED_RANGE}
          placeholder={t.random}
          value={seed.value}
          onChange={(value) => (seed.value = value)}
        />
        {fields.slice(0, COMMON_SAMPLING_OPTIONS)}
      </div>
      <details>
        <summary class="small">{t.more}</summary>
        <div class="fields">{fields.slice(COMMON_SAMPLING_OPTIONS)}</div>
      </details>
    </Section>
  );
}

function StoredStatesSection() {
  const [usedBytes, setUsedBytes] = useState<number>();

  async function evictDownTo(megabytes: number) {
    try {
      await evictStates(megabytes * 1e6);
      setUsedBytes(await storedStateBytes());
    } catch {
      setUsedBytes(0); // Storage is refused, so it holds nothing.
    }
  }
  useEffect(() => void evictDownTo(stateLimit.value), [stateLimit.value]);

  function setLimit(megabytes: number | undefined) {
    if (megabytes !== undefined) stateLimit.value = megabytes;
  }

  const used = usedBytes === undefined ? undefined : t.statesUsed(formatNumber(usedBytes / 1e6, 2));
  return (
    <Section title={t.storage}>
      <p class="muted small">{t.statesHint}</p>
      <div class="fields">
        <NumberField
          label={t.stateLimit}
          hint={used}
          range={STATE_LIMIT_RANGE}
          value={stateLimit.value}
          onChange={setLimit}
        />
      </div>
      <div class="row">
        <button type="button" disabled={!usedBytes} onClick={() => evictDownTo(0)}>
          {t.clearStates}
        </button>
      </div>
    </Section>
  );
}
