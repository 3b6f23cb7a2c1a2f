// The Completion view, in which the model continues any text, with no chat template.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatTokenRate, joinDetails } from "../i18n/format.js";
import { ModelStatus } from "../models/index.js";
import { MAX_TOKENS_RANGE, stopLines } from "../options/reply-options.js";
import { StopField } from "../options/stop-field.js";
import { engine } from "../session/index.js";
import { draft } from "../storage/drafts.js";
import { NumberField } from "../ui/fields.js";
import { CopyButton, ignoreDoubleClick, isComposing, useEscape } from "../ui/index.js";
import { Inspector } from "./inspector.js";
import type { Piece } from "./pieces.js";
import {
  complete,
  type Completion,
  completion,
  running,
  showProbabilities,
  stopCompletion,
  tokensToWrite,
  undoPick,
  undoStack,
  wholeText,
} from "./state.js";
import { t } from "./strings.js";
import "./completion.css";

export function CompletionView() {
  const prompt = draft("completion");
  const [startedWithStops] = useState(stopLines.value !== "");
  const start = () => void complete(prompt.value);
  useEscape(stopCompletion);

  function onKeyDown(event: KeyboardEvent) {
    if (isComposing(event)) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start();
  }

  function setTokensToWrite(count: number | undefined) {
    if (count !== undefined) tokensToWrite.value = count;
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
            range={MAX_TOKENS_RANGE}
            value={tokensToWrite.value}
            onChange={setTokensToWrite}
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
            onClick={ignoreDoubleClick(running.value ? stopCompletion : start)}
          >
            {running.value ? t.stop : t.complete}
          </button>
        </div>
        <details class="stop-texts" open={startedWithStops}>
          <summary class="small">{t.more}</summary>
          <StopField />
        </details>
      </div>
      {completion.value && <Result result={completion.value} />}
    </div>
  );
}

/** The prompt with what the model wrote, and the alternatives to the selected token. */
function Result({ result }: { result: Completion }) {
  const { prompt, pieces, tokensPerSecond, ended, error } = result;
  const [clickedIndex, setClickedIndex] = useState(0);
  const selected = Math.min(clickedIndex, pieces.length - 1); // The text may have become shorter.
  const isRunning = running.value !== undefined;
  const isColoured = showProbabilities.value && pieces.some((piece) => piece.alternatives);
  const lacksProbabilities = showProbabilities.value && !isColoured && pieces.length > 0;
  const status = joinDetails(
    isRunning && !engine.value && t.waiting,
    ended && t.ended,
    !!tokensPerSecond && formatTokenRate(tokensPerSecond),
  );

  // The token that the inspector speaks of is brought into sight, and out from under it.
  const selectedToken = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    selectedToken.current?.scrollIntoView({ block: "nearest" });
  }, [clickedIndex, isColoured]);

  function colouredPiece({ text, probability = 1 }: Piece, index: number) {
    return (
      <span
        ref={index === selected ? selectedToken : undefined}
        class={index === selected ? "token selected" : "token"}
        style={{ "--surprise": 1 - probability }}
        onClick={() => setClickedIndex(index)}
      >
        {text}
      </span>
    );
  }

  return (
    <>
      <section class="card stack" aria-label={t.result} aria-busy={isRunning}>
        <p class="completion-text" dir="auto">
          <span class="muted">{prompt}</span>
          {isColoured ? pieces.map(colouredPiece) : pieces.map(({ text }) => text).join("")}
        </p>
        {isColoured && <p class="muted small">{t.inspectorHint}</p>}
        {lacksProbabilities && <p class="muted small">{t.noProbabilities}</p>}
        {error && (
          <p class="notice error" role="alert">
            {error}
          </p>
        )}
        <div class="row">
          <span class="grow muted small">{status}</span>
          <CopyButton text={wholeText(result)} />
          {undoStack.value.length > 0 && (
            <button type="button" class="small" disabled={isRunning} onClick={undoPick}>
              {t.undo}
            </button>
          )}
          <button
            type="button"
            class="small"
            disabled={isRunning}
            onClick={() => complete(prompt, pieces)}
          >
            {t.continue}
          </button>
        </div>
      </section>
      {isColoured && <Inspector result={result} index={selected} onSelect={setClickedIndex} />}
    </>
  );
}
