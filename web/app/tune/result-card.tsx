// A run's result: trying it, and using, keeping or downloading it.
import { Download } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { createAssistant } from "../assistants/actions.js";
import { download, type ItemSpec } from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { explain } from "../errors/explain.js";
import { formatBytes } from "../i18n/format.js";
import { activate, activatePicked } from "../models/index.js";
import { loaded } from "../session/state.js";
import { navigate } from "../ui/route.js";
import { notify, saveFile } from "../ui/index.js";
import { Comparison } from "./comparison.js";
import { shortName } from "./dataset.js";
import { dataset, isRunModelLoaded } from "./current-run.js";
import type { Run } from "./database.js";
import { t } from "./strings.js";

/** The result as a file, named by its examples, the time that the run began, and its step. */
function resultFile({ began, result, settings }: Run): File {
  const date = new Date(began);
  const pad = (number: number) => String(number).padStart(2, "0");
  const day = pad(date.getMonth() + 1) + pad(date.getDate());
  const time = pad(date.getHours()) + pad(date.getMinutes());
  const parts = [shortName(dataset.value!), day, time, `step${result!.bestStep}`, settings.method];
  return new File([result!.bytes], `${parts.join("-")}.pth`);
}

export function ResultCard({ run, preview }: { run: Run; preview?: Preview }) {
  const [busy, setBusy] = useState(false);
  const { bestStep } = run.result!;
  const file = resultFile(run);
  const item: ItemSpec = {
    id: `tuned:${run.id}/${bestStep}`,
    kind: run.settings.method === "lora" ? "adapter" : "state",
    name: file.name,
    files: [{ name: file.name, bytes: file.size }],
  };
  const isStored = !!findItem(item.id)?.complete;

  /** Puts the file in the library. False if the browser would not store it. */
  async function keep(): Promise<boolean> {
    try {
      return await download(item, [file]);
    } catch (error) {
      notify(`${t.notKept} ${explain(error)}`, { kind: "error" });
      return false;
    }
  }

  async function applyToChat() {
    const isStored = await keep();
    const isInUse = isStored ? await activate(item) : await activatePicked(item, [file], false);
    if (!isInUse) return;
    navigate("#/");
    notify(t.inUse(file.name));
  }

  async function makeAssistant() {
    if (!(await keep())) return;
    const part = { id: item.id, name: file.name };
    const lora = [...(loaded.value?.setup.lora ?? []), { part }];
    const changes = item.kind === "state" ? { state: part } : { lora };
    if (
      await createAssistant(shortName(dataset.value!), {
        setup: { ...loaded.value?.setup, ...changes },
      })
    )
      navigate("#/");
  }

  /** A click handler that disables the buttons until `action` has ended. */
  const whileBusy = (action: () => Promise<unknown>) => () => {
    setBusy(true);
    void action().finally(() => setBusy(false));
  };

  return (
    <section class="card stack" aria-labelledby="tune-result">
      <h2 id="tune-result">{t.result}</h2>
      <p class="small chosen">
        <strong>{file.name}</strong> <span class="muted">{formatBytes(file.size)}</span>
      </p>
      {run.heldOutLosses.some(([step]) => step === bestStep) && (
        <p class="small muted">{t.best(bestStep)}</p>
      )}
      {isRunModelLoaded.value && <Comparison run={run} file={file} preview={preview} />}
      <div class="row end">
        <button type="button" onClick={() => saveFile(file.name, file)}>
          <Download />
          {t.download}
        </button>
        <button type="button" disabled={busy || isStored} onClick={whileBusy(keep)}>
          {isStored ? t.kept : t.keep}
        </button>
        <button
          type="button"
          disabled={busy || !isRunModelLoaded.value}
          onClick={whileBusy(makeAssistant)}
        >
          {t.makeAssistant}
        </button>
        <button
          type="button"
          class="primary"
          disabled={busy || !isRunModelLoaded.value}
          onClick={whileBusy(applyToChat)}
        >
          {t.use}
        </button>
      </div>
    </section>
  );
}
