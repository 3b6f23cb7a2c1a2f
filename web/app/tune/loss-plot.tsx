import { formatNumber } from "../i18n/index.js";
import type { Run } from "./database.js";
import { axisTicks, downsample } from "./plot-data.js";
import { type Line, Plot } from "./plot.js";
import { t } from "./strings.js";

/** The training loss and the held-out loss against the steps. */
export function LossPlot({ run }: { run: Run }) {
  const { losses, heldOutLosses, steps, result } = run;
  const training = downsample(losses.filter(Number.isFinite));
  const values = [...training, ...heldOutLosses].map(([, loss]) => loss);

  const lines: Line[] = [
    { look: "first", points: training, caption: `${t.trainingLoss} ${formatLoss(losses.at(-1))}` },
  ];
  if (heldOutLosses.length > 0) {
    const caption = `${t.heldOutLoss} ${formatLoss(heldOutLosses.at(-1)?.[1])}`;
    lines.push({ look: "second", points: heldOutLosses, caption, hasDots: true });
  }
  return (
    <Plot
      label={t.plot}
      lines={lines}
      ticks={values.length > 0 ? axisTicks(Math.min(...values), Math.max(...values)) : [0, 1]}
      formatTick={formatLoss}
      steps={Math.max(steps, losses.length)}
      bestStep={result?.bestStep}
    />
  );
}

function formatLoss(loss: number | undefined): string {
  return loss === undefined ? "" : formatNumber(loss, 3);
}
