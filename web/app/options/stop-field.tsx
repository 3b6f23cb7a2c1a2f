import { useId, useState } from "preact/hooks";
import { formatNumber } from "../i18n/index.js";
import { FACTS } from "../session/facts.js";
import { stopLines } from "./reply-options.js";
import { parseStopLines } from "./stop-texts.js";
import { t } from "./strings.js";

const { maxStops, maxStopCharacters } = FACTS;

function exceedsLimits(lines: string): boolean {
  const texts = parseStopLines(lines);
  return texts.length > maxStops || texts.some((text) => [...text].length > maxStopCharacters);
}

/** The field for stop texts, in Settings and Completion. What the engine would refuse is not saved. */
export function StopField() {
  const id = useId();
  const [unsaved, setUnsaved] = useState<string>();
  const lines = unsaved ?? stopLines.value;
  const refused = exceedsLimits(lines);

  function change(typed: string) {
    if (exceedsLimits(typed)) {
      setUnsaved(typed);
    } else {
      setUnsaved(undefined);
      stopLines.value = typed;
    }
  }

  return (
    <div class="field">
      <label for={id}>{t.stop}</label>
      <textarea
        id={id}
        rows={2}
        aria-invalid={refused}
        aria-describedby={`${id}-hint`}
        value={lines}
        onInput={(event) => change(event.currentTarget.value)}
      />
      <small id={`${id}-hint`} class={refused ? "refused" : ""} aria-live="polite">
        {refused ? t.tooManyStops(maxStops, formatNumber(maxStopCharacters)) : t.stopHint}
      </small>
    </div>
  );
}
