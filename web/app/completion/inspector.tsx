import { ChevronLeft, ChevronRight } from "lucide-preact";
import { locale } from "../i18n/index.js";
import { IconButton } from "../ui/index.js";
import { type Completion, pickAlternative, running } from "./state.js";
import { t } from "./strings.js";

const SMALLEST_SHOWN_PROBABILITY = 0.001;

interface Props {
  result: Completion;
  index: number;
  onSelect: (index: number) => void;
}

/** A card with the selected token and its likeliest alternatives, each of which can be picked. */
export function Inspector({ result, index, onSelect }: Props) {
  const { pieces } = result;
  const { text, probability, alternatives = [] } = pieces[index]!;

  const selectPrevious = () => onSelect(index > 0 ? index - 1 : pieces.length - 1);
  const selectNext = () => onSelect((index + 1) % pieces.length);
  return (
    <section class="card inspector" aria-label={t.alternatives}>
      <div class="row">
        <p class="grow small" aria-live="polite">
          <span class="muted">{t.token(index + 1, pieces.length)} ·</span>{" "}
          <code>{spellToken(text)}</code> {probability !== undefined && formatPercent(probability)}
        </p>
        <IconButton icon={ChevronLeft} label={t.previous} class="small" onClick={selectPrevious} />
        <IconButton icon={ChevronRight} label={t.next} class="small" onClick={selectNext} />
      </div>
      <div class="alternatives">
        {alternatives.map((choice) => (
          <button
            type="button"
            class="quiet small"
            disabled={!!running.value || !canEndPrompt(choice.token)}
            onClick={() => pickAlternative(result, index, choice)}
          >
            <code class="truncate">{spellToken(choice.token)}</code>
            <progress value={choice.probability} aria-hidden />
            <span>{formatPercent(choice.probability)}</span>
          </button>
        ))}
      </div>
    </section>
  );
}

const isEndOfText = (token: string) => token === "" || token === "\0";

/** False for the end of text, and for part of a character, which the engine spells as `\xNN`. */
function canEndPrompt(token: string): boolean {
  return !isEndOfText(token) && !/\\x[89a-f][0-9a-f]/.test(token);
}

/** A token with its spaces and control characters made visible. */
function spellToken(token: string): string {
  if (isEndOfText(token)) return `(${t.endOfText})`;
  return JSON.stringify(token).slice(1, -1).replaceAll('\\"', '"').replaceAll(" ", "␣");
}

function formatPercent(probability: number): string {
  const format = (value: number) =>
    value.toLocaleString(locale.value, { style: "percent", minimumFractionDigits: 1 });
  if (probability < SMALLEST_SHOWN_PROBABILITY) return `< ${format(SMALLEST_SHOWN_PROBABILITY)}`;
  return format(probability);
}
