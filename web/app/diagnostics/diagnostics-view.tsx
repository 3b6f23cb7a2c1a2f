// The Diagnostics view: what the model runs on and why, and a report to copy.
import { useEffect, useState } from "preact/hooks";
import { explain } from "../errors/explain.js";
import { inUse } from "../options/in-use.js";
import { status } from "../session/index.js";
import { BACKEND_NAMES } from "../session/description.js";
import { failover } from "../session/python.js";
import { CopyButton, type Fact, FactList } from "../ui/index.js";
import { makeReport, type Report } from "./report.js";
import { t } from "./strings.js";
import "./diagnostics.css";

export function DiagnosticsView() {
  const [report, setReport] = useState<Report>();
  const { phase, error } = status.value;
  useEffect(() => {
    let isStale = false;
    void makeReport().then((made) => {
      if (!isStale) setReport(made);
    });
    return () => {
      isStale = true;
    };
  }, [phase, error, failover.value]);
  if (!report) return null;

  const { model, adapter } = report;
  const text = JSON.stringify(report, null, 2);
  const facts: Fact[] = [
    [t.model, inUse.value?.title ?? t.none],
    [t.backend, model ? BACKEND_NAMES[model.backend] : t.none],
    [t.engine, report.engine ? t.sharing[sharing(report)] : t.none],
    [t.adapter, adapter?.name || t.none],
    [t.check, t.checks[checkOutcome(report)]],
  ];
  return (
    <div class="page">
      <section class="card stack">
        <h2>{t.summary}</h2>
        <FactList facts={facts} />
        {model?.backend === "cpu" && (
          <p class="notice warning">
            {t.cpuReasons[cpuReason(report)]} {t.cpuIsSlower}
          </p>
        )}
        {error && <p class="notice error">{explain(error)}</p>}
      </section>
      <section class="card stack">
        <div class="row">
          <h2 class="grow">{t.report}</h2>
          <CopyButton text={text} label={t.copy} wide />
        </div>
        <p class="muted small">{t.reportHint}</p>
        <pre class="report" lang="en" tabIndex={0}>
          {text}
        </pre>
      </section>
    </div>
  );
}

/** The result of the known-answer check, which runs while a model loads on the GPU. */
function checkOutcome({ engine, status }: Report): keyof typeof t.checks {
  if (status.code === "known-answer") return "failed";
  return engine?.known_answer_check ? "passed" : "skipped";
}

function sharing({ engine }: Report): keyof typeof t.sharing {
  return (engine?.shared as "leader" | "follower" | undefined) ?? "own";
}

/** Why the model runs on the CPU. */
function cpuReason(report: Report): keyof typeof t.cpuReasons {
  if (report.requestedBackend === "cpu") return "chosen";
  if (!report.secureContext) return "insecure";
  if (!report.webgpu) return "unsupported";
  return report.adapter ? "software" : "noAdapter";
}
