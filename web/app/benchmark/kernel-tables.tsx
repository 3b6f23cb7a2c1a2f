import type { KernelTime, Profile } from "rwkv-web";
import { formatNumber, locale } from "../i18n/index.js";
import { t } from "./strings.js";
import "./benchmark.css";

const STEPS = ["decode", "prefill"] as const;

/** The time that each GPU kernel takes: one table for writing a token, and one for reading. */
export function KernelTables({ profile }: { profile: Profile }) {
  return (
    <>
      {STEPS.map((step) => (
        <div class="kernels" role="group" aria-label={t.kernelsOf[step]} tabIndex={0}>
          <table>
            <caption>{t.kernelsOf[step]}</caption>
            <thead>
              <tr>
                {t.columns.map((heading) => (
                  <th scope="col">{heading}</th>
                ))}
              </tr>
            </thead>
            <tbody>
              {profile[step].map(cellsOf).map(([name, ...figures]) => (
                <tr>
                  <th scope="row">{name}</th>
                  {figures.map((figure) => (
                    <td>{figure}</td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      ))}
      <p class="muted small">
        {t.kernelLegend} {profile.timestamps ? t.gpuClock : t.hostClock}
      </p>
    </>
  );
}

/** The same tables as lines of text, with tabs between the cells. */
export function kernelTablesAsLines(profile: Profile): string[] {
  const lines = [];
  for (const step of STEPS) {
    lines.push("", t.kernelsOf[step], t.columns.join("\t"));
    for (const kernel of profile[step]) lines.push(cellsOf(kernel).join("\t"));
  }
  lines.push("", profile.timestamps ? t.gpuClock : t.hostClock, profile.shapes);
  return lines;
}

function cellsOf(kernel: KernelTime): string[] {
  const percent = (share: number) => `${formatNumber(100 * share, 0)}%`;
  return [
    kernel.name,
    formatNumber(kernel.dispatches, 0),
    (1000 * kernel.seconds).toLocaleString(locale.value, { minimumFractionDigits: 3 }),
    percent(kernel.timeShare),
    kernel.bandwidthShare ? percent(kernel.bandwidthShare) : "–",
  ];
}
