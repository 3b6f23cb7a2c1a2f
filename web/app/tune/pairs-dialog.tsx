// The list of the user's picks and corrections, in which any can be left out.
import { useState } from "preact/hooks";
import { type Pair, setLeftOut } from "../chat/pairs.js";
import { formatDate, joinDetails, shorten } from "../i18n/format.js";
import { Dialog } from "../ui/index.js";
import { chooseDataset } from "./current-run.js";
import { questionOf } from "./dataset.js";
import { allPairs, includedPairs } from "./pairs.js";
import { t } from "./strings.js";

/** How many pairs are listed at first, and how many more for each press of the button. */
const PAGE_SIZE = 50;
const SHOWN_CHARACTERS = 240;

export function PairsDialog({ onClose }: { onClose: () => void }) {
  const [shownCount, setShownCount] = useState(PAGE_SIZE);
  const pairs = allPairs.value.toReversed();
  const includedCount = includedPairs.value.length;

  function confirm() {
    void chooseDataset({ kind: "choices", rows: [] });
    onClose();
  }

  return (
    <Dialog title={t.yourChoices} onClose={onClose}>
      <p class="small muted">{pairs.length > 0 ? t.aboutPairs : t.noPairs}</p>
      <div class="tune-list">
        {pairs.slice(0, shownCount).map((pair) => (
          <PairEntry key={pair.id} pair={pair} />
        ))}
        {pairs.length > shownCount && (
          <button type="button" class="small" onClick={() => setShownCount(shownCount + PAGE_SIZE)}>
            {t.showMore}
          </button>
        )}
      </div>
      <div class="row end">
        <p class="small muted grow" role="status">
          {pairs.length > 0 && t.pairsIncluded(includedCount, pairs.length)}
        </p>
        <button type="button" class="primary" disabled={includedCount === 0} onClick={confirm}>
          {t.usePairs}
        </button>
      </div>
    </Dialog>
  );
}

function PairEntry({ pair }: { pair: Pair }) {
  return (
    <label>
      <input
        type="checkbox"
        checked={!pair.leftOut}
        onChange={(event) => setLeftOut(pair, !event.currentTarget.checked)}
      />
      <span class="grow">
        <strong class="truncate" dir="auto">
          {shorten(questionOf(pair.prompt), SHOWN_CHARACTERS)}
        </strong>
        {(["chosen", "rejected"] as const).map((side) => (
          <span class={`small ${side}`}>
            <span class={side === "chosen" ? "badge accent" : "badge"}>{t.pairSides[side]}</span>{" "}
            <bdi>{shorten(pair[side].content, SHOWN_CHARACTERS)}</bdi>
          </span>
        ))}
        <span class="small muted">
          {joinDetails(t.pairKinds[pair.kind], formatDate(pair.made), pair.model)}
        </span>
      </span>
    </label>
  );
}
