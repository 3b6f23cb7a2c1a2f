import { useId } from "preact/hooks";
import { formatNumber } from "../i18n/index.js";
import { FACTS } from "../session/facts.js";
import { stopLines, stopTexts } from "./reply-options.js";
import { t } from "./strings.js";

/** Chat and completion share it. */
export function StopField() {
  const id = useId();
  const { maxStops, maxStopCharacters } = FACTS;
  const texts = stopTexts.value;
  const refused =
    texts.length > maxStops || texts.some((text) => [...text].length > maxStopCharacters);
  return (
    <div class="field">
      <label for={id}>{t.stop}</label>
      <textarea
        id={id}
        rows={2}
        aria-invalid={refused}
        aria-describedby={`${id}-hint`}
        value={stopLines.value}
        onInput={(event) => (stopLines.value = event.currentTarget.value)}
      />
      <small id={`${id}-hint`} class={refused ? "refused" : ""} aria-live="polite">
        {refused ? t.tooManyStops(maxStops, formatNumber(maxStopCharacters)) : t.stopHint}
      </small>
    </div>
  );
}
