import { ChevronLeft, ChevronRight } from "lucide-preact";
import { locale } from "../i18n/index.js";
import { IconButton } from "../ui/index.js";
import { type Alternative, branchOff, type Completion, running } from "./state.js";
import { t } from "./strings.js";

interface Props {
  result: Completion;
  index: number;
  onSelect: (index: number) => void;
}

/** What else the model might have written in one place. */
export function Inspector({ result, index, onSelect }: Props) {
  const { pieces } = result;
  const { text, probability, alternatives = [] } = pieces[index]!;

  function choose(choice: Alternative) {
    const piece = { text: choice.token, probability: choice.probability, alternatives };
    branchOff(result, [...pieces.slice(0, index), piece]);
  }

  const step = (by: number) => () => onSelect((index + by + pieces.length) % pieces.length);
  return (
    <section class="card inspector" aria-label={t.alternatives}>
      <div class="row">
        <p class="grow small" aria-live="polite">
          <span class="muted">{t.token(index + 1, pieces.length)} ·</span>{" "}
          <code>{visible(text)}</code> {probability !== undefined && percent(probability)}
        </p>
        <IconButton icon={ChevronLeft} label={t.previous} class="small" onClick={step(-1)} />
        <IconButton icon={ChevronRight} label={t.next} class="small" onClick={step(1)} />
      </div>
      <div class="alternatives">
        {alternatives.map((choice) => (
          <button
            type="button"
            class="quiet small"
            disabled={!!running.value || !isText(choice.token)}
            onClick={() => choose(choice)}
          >
            <code class="truncate">{visible(choice.token)}</code>
            <progress value={choice.probability} aria-hidden />
            <span>{percent(choice.probability)}</span>
          </button>
        ))}
      </div>
    </section>
  );
}

const isEnd = (token: string) => token === "" || token === "\0";

/** The engine spells a token that is part of a character as `\xNN`. No prompt can end in one. */
function isText(token: string): boolean {
  return !isEnd(token) && !/\\x[89a-f][0-9a-f]/.test(token);
}

function visible(token: string): string {
  if (isEnd(token)) return `(${t.endOfText})`;
  return JSON.stringify(token).slice(1, -1).replaceAll('\\"', '"').replaceAll(" ", "␣");
}

function percent(probability: number): string {
  const format = (value: number) =>
    value.toLocaleString(locale.value, { style: "percent", minimumFractionDigits: 1 });
  return probability < 0.001 ? `< ${format(0.001)}` : format(probability);
}
