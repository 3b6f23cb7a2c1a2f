// What a run on pairs has done to the held-out pairs, and to the model's ordinary replies.
import type { PairShares, PreferenceMeasurement, PreferenceReport } from "rwkv-web";
import { formatPercent } from "../i18n/format.js";
import { locale } from "../i18n/index.js";
import type { Run } from "./database.js";
import type { Point } from "./plot-data.js";
import { type Line, Plot } from "./plot.js";
import { t } from "./strings.js";

const SHARE_TICKS = [0, 0.25, 0.5, 0.75, 1];

export function PreferenceFigures({ run, report }: { run: Run; report: PreferenceReport }) {
  const { heldOutPairs, tooFew, before, after } = report;
  return (
    <>
      {heldOutPairs > 0 && (
        <>
          <h3 class="small">{t.sharePlot(heldOutPairs)}</h3>
          <Plot
            label={t.sharePlot(heldOutPairs)}
            lines={[shareLine(report, "leading"), shareLine(report, "likelier")]}
            ticks={SHARE_TICKS}
            formatTick={formatPercent}
            steps={run.steps}
            bestStep={run.result?.bestStep}
          />
          <p class="small muted">{t.aboutShares}</p>
        </>
      )}
      {tooFew && <p class="notice warning">{t.tooFewPairs(heldOutPairs)}</p>}
      {before && after && (
        <p class="small">
          <strong>{t.ordinaryLoss(formatOrdinaryLoss(before), formatOrdinaryLoss(after))}</strong>{" "}
          <span class="muted">{t.aboutOrdinaryLoss}</span>
        </p>
      )}
    </>
  );
}

/** A model's loss on its own replies can be tiny, so this counts digits and not decimals. */
function formatOrdinaryLoss({ ordinaryLoss }: PreferenceMeasurement): string {
  return ordinaryLoss.toLocaleString(locale.value, { maximumSignificantDigits: 3 });
}

/** One of the two shares at each measurement. Its caption goes from the start to the best step. */
function shareLine(
  { measurements, before, after }: PreferenceReport,
  name: keyof PairShares,
): Line {
  const points = measurements.map(({ step, heldOut }): Point => [step, heldOut![name]]);
  const ends = [before, after].filter((measurement) => measurement !== null);
  const change = ends.map(({ heldOut }) => formatPercent(heldOut![name])).join(" → ");
  const look = name === "leading" ? "first" : "second";
  return { look, points, caption: `${t.shares[name]} ${change}`, hasDots: name === "leading" };
}
