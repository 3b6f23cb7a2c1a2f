import { useState } from "preact/hooks";
import { draft } from "../storage/drafts.js";
import { formatNumber } from "../i18n/index.js";
import { ModelStatus } from "../models/index.js";
import { engine } from "../session/index.js";
import { NumberField } from "../ui/fields.js";
import { StopField } from "../options/stop-field.js";
import { MAX_TOKENS, stopLines } from "../options/reply-options.js";
import { CopyButton, ignoreDoubleClick, isComposing } from "../ui/index.js";
import { Inspector } from "./inspector.js";
import {
  complete,
  type Completion,
  completion,
  length,
  replaced,
  running,
  showProbabilities,
  undoBranch,
  wholeText,
} from "./state.js";
import { t } from "./strings.js";
import "./completion.css";

export function CompletionView() {
  const prompt = draft("completion");
  const [hasStops] = useState(stopLines.value !== "");
  const start = () => void complete(prompt.value);

  function onKeyDown(event: KeyboardEvent) {
    if (isComposing(event)) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start();
    if (event.key === "Escape") running.value?.abort();
  }

  return (
    <div class="page">
      <ModelStatus />
      <div class="stack">
        <p class="muted small">{t.intro}</p>
        <textarea
          aria-label={t.prompt}
          placeholder={t.prompt}
          rows={4}
          dir="auto"
          value={prompt.value}
          onInput={(event) => (prompt.value = event.currentTarget.value)}
          onKeyDown={onKeyDown}
        />
        <div class="row completion-controls">
          <NumberField
            label={t.length}
            range={MAX_TOKENS}
            value={length.value}
            onChange={(value) => value && (length.value = value)}
          />
          <label class="row small">
            <input
              type="checkbox"
              checked={showProbabilities.value}
              onChange={(event) => (showProbabilities.value = event.currentTarget.checked)}
            />
            {t.probabilities}
          </label>
          <button
            type="button"
            class="primary"
            onClick={ignoreDoubleClick(() => (running.value ? running.value.abort() : start()))}
          >
            {running.value ? t.stop : t.complete}
          </button>
        </div>
        <details class="stop-texts" open={hasStops}>
          <summary class="small">{t.more}</summary>
          <StopField />
        </details>
      </div>
      {completion.value && <Result result={completion.value} />}
    </div>
  );
}

function Result({ result }: { result: Completion }) {
  const { prompt, pieces, tokensPerSecond: rate, ended, error } = result;
  const [wanted, select] = useState(0);
  const selected = Math.min(wanted, pieces.length - 1);
  const coloured = showProbabilities.value && pieces.some((piece) => piece.alternatives);
  const notes = [
    running.value && !engine.value && t.waiting,
    ended && t.ended,
    rate && t.speed(formatNumber(rate, rate < 10 ? 1 : 0)),
  ];

  return (
    <>
      <section class="card stack" aria-label={t.result} aria-busy={!!running.value}>
        <p class="completion-text" dir="auto">
          <span class="muted">{prompt}</span>
          {coloured
            ? pieces.map(({ text, probability = 1 }, index) => (
                <span
                  class={index === selected ? "token selected" : "token"}
                  style={{ "--surprise": 1 - probability }}
                  onClick={() => select(index)}
                >
                  {text}
                </span>
              ))
            : pieces.map((piece) => piece.text).join("")}
        </p>
        {coloured && <p class="muted small">{t.inspectorHint}</p>}
        {showProbabilities.value && !coloured && pieces.length > 0 && (
          <p class="muted small">{t.noProbabilities}</p>
        )}
        {error && (
          <p class="notice error" role="alert">
            {error}
          </p>
        )}
        <div class="row">
          <span class="grow muted small">{notes.filter(Boolean).join(" · ")}</span>
          <CopyButton text={wholeText(result)} />
          {replaced.value.length > 0 && (
            <button type="button" class="small" disabled={!!running.value} onClick={undoBranch}>
              {t.undo}
            </button>
          )}
          <button
            type="button"
            class="small"
            disabled={!!running.value}
            onClick={() => complete(prompt, pieces)}
          >
            {t.continue}
          </button>
        </div>
      </section>
      {coloured && <Inspector result={result} index={selected} onSelect={select} />}
    </>
  );
}
