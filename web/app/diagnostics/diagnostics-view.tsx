import { useEffect, useState } from "preact/hooks";
import { explain } from "../errors/explain.js";
import { status } from "../session/index.js";
import { modelTitle } from "../session/model-title.js";
import { CopyButton } from "../ui/index.js";
import { makeReport, type Report } from "./report.js";
import { t } from "./strings.js";
import "./diagnostics.css";

export function DiagnosticsView() {
  const [report, setReport] = useState<Report>();
  const { phase, error } = status.value;
  useEffect(() => {
    let current = true;
    void makeReport().then((made) => current && setReport(made));
    return () => void (current = false);
  }, [phase, error]);
  if (!report) return null;

  const { model, adapter } = report;
  const text = JSON.stringify(report, null, 2);
  const facts = [
    [t.model, model && modelTitle(model)],
    [t.backend, model && { webgpu: "WebGPU", cpu: "CPU" }[model.backend]],
    [t.adapter, adapter?.name],
    [t.check, t.checks[checkOutcome(report)]],
  ];
  return (
    <div class="page">
      <section class="card stack">
        <h2>{t.summary}</h2>
        <dl class="diagnosis">
          {facts.map(([name, value]) => (
            <>
              <dt>{name}</dt>
              <dd>{value || t.none}</dd>
            </>
          ))}
        </dl>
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

/** The check runs while a model loads on the GPU, and the load fails if the check does. */
function checkOutcome({ engine, status }: Report): keyof typeof t.checks {
  if (status.code === "known-answer") return "failed";
  return engine?.known_answer_check ? "passed" : "skipped";
}

function cpuReason(report: Report): keyof typeof t.cpuReasons {
  if (report.requestedBackend === "cpu") return "chosen";
  if (!report.secureContext) return "insecure";
  if (!report.webgpu) return "unsupported";
  return report.adapter ? "software" : "noAdapter";
}
