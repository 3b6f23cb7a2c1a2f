// A run's result: trying it, and using, keeping or downloading it.
import { Download } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { createAssistant } from "../assistants/actions.js";
import { download, type ItemSpec } from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { explain } from "../errors/explain.js";
import { formatBytes } from "../i18n/format.js";
import { putToUse, runPicked } from "../models/using.js";
import { loaded } from "../session/state.js";
import { navigate } from "../ui/route.js";
import { notify, saveFile } from "../ui/index.js";
import { Comparison } from "./comparison.js";
import type { Dataset } from "./data.js";
import { data, onItsModel } from "./state.js";
import type { Run } from "./store.js";
import { controls, t } from "./strings.js";

function stemOf(chosen: Dataset): string {
  return chosen.kind === "file" ? chosen.name.replace(/\.\w+$/, "") : chosen.kind;
}

/** Named by its examples, the time that the run began, and its step. */
function fileOf({ began, result, settings }: Run): File {
  const stem = stemOf(data.value!);
  const at = new Date(began);
  const parts = [at.getMonth() + 1, at.getDate(), at.getHours(), at.getMinutes()];
  const [month, day, hour, minute] = parts.map((part) => String(part).padStart(2, "0"));
  const name = `${stem}-${month}${day}-${hour}${minute}-step${result!.bestStep}-${settings.method}.pth`;
  return new File([result!.bytes], name);
}

export function ResultCard({ run, preview }: { run: Run; preview?: Preview }) {
  const [busy, setBusy] = useState(false);
  const { bestStep, message } = run.result!;
  const file = fileOf(run);
  const described: ItemSpec = {
    id: `tuned:${run.id}/${bestStep}`,
    kind: run.settings.method === "lora" ? "adapter" : "state",
    name: file.name,
    files: [{ name: file.name, bytes: file.size }],
  };
  const isKept = !!findItem(described.id)?.complete;

  const keep = () =>
    download(described, [file]).catch((error: unknown) => {
      notify(`${t.notKept} ${explain(error)}`, { kind: "error" });
      return false;
    });

  async function use() {
    const used = await ((await keep()) ? putToUse(described) : runPicked(described, [file], false));
    if (!used) return;
    navigate("#/");
    notify(t.inUse(file.name));
  }

  async function makeAssistant() {
    if (!(await keep())) return;
    const part = { id: described.id, name: file.name };
    const lora = [...(loaded.value?.setup.lora ?? []), { part }];
    const changes = described.kind === "state" ? { state: part } : { lora };
    if (await createAssistant(stemOf(data.value!), changes)) navigate("#/");
  }

  const press = (act: () => Promise<unknown>) => () => {
    setBusy(true);
    void act().finally(() => setBusy(false));
  };

  return (
    <section class="card stack" aria-labelledby="tune-result">
      <h2 id="tune-result">{t.result}</h2>
      {message && (
        <p class="notice warning" role="alert" lang="en">
          {explain(message, controls())}
        </p>
      )}
      <p class="small chosen">
        <strong>{file.name}</strong> <span class="muted">{formatBytes(file.size)}</span>
      </p>
      {run.heldOutLosses.some(([step]) => step === bestStep) && (
        <p class="small muted">{t.best(bestStep)}</p>
      )}
      {onItsModel.value && <Comparison run={run} file={file} preview={preview} />}
      <div class="row end">
        <button type="button" onClick={() => saveFile(file.name, file)}>
          <Download />
          {t.download}
        </button>
        <button type="button" disabled={busy || isKept} onClick={press(keep)}>
          {isKept ? t.kept : t.keep}
        </button>
        <button type="button" disabled={busy || !onItsModel.value} onClick={press(makeAssistant)}>
          {t.makeAssistant}
        </button>
        <button
          type="button"
          class="primary"
          disabled={busy || !onItsModel.value}
          onClick={press(use)}
        >
          {t.use}
        </button>
      </div>
    </section>
  );
}
