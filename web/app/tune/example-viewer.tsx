import { ChevronLeft, ChevronRight } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Preview, ShownPart } from "rwkv-web";
import { joinDetails } from "../i18n/format.js";
import { IconButton } from "../ui/index.js";
import { t } from "./strings.js";

/** One example at a time, with its scored parts marked. */
export function ExampleViewer({ preview }: { preview: Preview }) {
  const { shown, examples, cut, skipped } = preview;
  const [wantedIndex, setWantedIndex] = useState(0);
  const index = Math.min(wantedIndex, shown.length - 1);
  const example = shown[index]!;
  const move = (by: number) => setWantedIndex((index + by + shown.length) % shown.length);
  return (
    <>
      {cut + skipped > 0 && (
        <p class="notice warning">
          {joinDetails(cut > 0 && t.cut(cut), skipped > 0 && t.skipped(skipped))}
        </p>
      )}
      <pre class="example" role="group" aria-label={t.example} tabIndex={0}>
        {example.parts.map(markIfScored)}
      </pre>
      {example.chosen && example.rejected && (
        <div class="sides">
          <PairSide side="chosen" parts={example.chosen} />
          <PairSide side="rejected" parts={example.rejected} />
        </div>
      )}
      <div class="row small muted">
        <span class="grow">{example.chosen ? t.markedPair : t.marked}</span>
        <span class="stepper">
          <IconButton
            class="quiet small"
            icon={ChevronLeft}
            label={t.previous}
            onClick={() => move(-1)}
          />
          <span aria-live="polite">
            {joinDetails(`${index + 1} / ${examples}`, example.cut && t.isCut)}
          </span>
          <IconButton
            class="quiet small"
            icon={ChevronRight}
            label={t.next}
            onClick={() => move(1)}
          />
        </span>
      </div>
    </>
  );
}

function PairSide({ side, parts }: { side: "chosen" | "rejected"; parts: ShownPart[] }) {
  return (
    <div class={side}>
      <h3>{t.pairSides[side]}</h3>
      <pre role="group" aria-label={t.pairSides[side]} tabIndex={0}>
        {parts.map(({ text }) => text)}
      </pre>
    </div>
  );
}

function markIfScored({ text, scored }: ShownPart) {
  return scored ? <mark>{text}</mark> : text;
}
