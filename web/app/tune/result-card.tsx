// A run's result: trying it, and using, keeping or downloading it.
import { Download } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { NameDialog } from "../assistants/name-dialog.js";
import { formatBytes } from "../i18n/format.js";
import { findItem } from "../library/index.js";
import { partName } from "../session/description.js";
import type { Setup } from "../session/setup.js";
import { Action, saveFile } from "../ui/index.js";
import { Comparison } from "./comparison.js";
import type { Run } from "./database.js";
import { shortName } from "./dataset.js";
import { applyToChat, downloadAsAssistant, keepResult, makeAssistant } from "./result-actions.js";
import {
  isResultInUse,
  lostStartState,
  reasonForStep,
  requiredParts,
  type Result,
  resultName,
  startInUse,
} from "./result.js";
import { dataset } from "./stored-run.js";
import { t } from "./strings.js";

interface Props {
  run: Run;
  result: Result;
  preview?: Preview;
}

export function ResultCard({ run, result, preview }: Props) {
  const [busy, setBusy] = useState(false);
  const [isNaming, setIsNaming] = useState(false);
  const { file, item } = result;
  const start = startInUse.value;
  const isStored = !!findItem(item.id)?.complete;
  const reason = reasonForStep(run);

  /** Disables the buttons until `action` has ended. */
  function whileBusy(action: Promise<unknown>) {
    setBusy(true);
    void action.finally(() => setBusy(false));
  }

  return (
    <section class="card stack" aria-labelledby="tune-result">
      <h2 id="tune-result">{t.result}</h2>
      <p class="small chosen">
        <strong>{resultName(result)}</strong> <span class="muted">{formatBytes(file.size)}</span>
      </p>
      {reason && <p class="small muted">{t[reason](run.result!.bestStep)}</p>}
      {start && <Requirements run={run} result={result} start={start} />}
      {start && !lostStartState.value && (
        <Comparison run={run} result={result} start={start} preview={preview} />
      )}
      <p class="small" role="status">
        {describeUse(isStored)}
      </p>
      <div class="row end">
        <button type="button" onClick={() => saveFile(file.name, file)}>
          <Download />
          {t.download}
        </button>
        <button
          type="button"
          disabled={busy || isStored}
          onClick={() => whileBusy(keepResult(result))}
        >
          {isStored ? t.kept : t.keep}
        </button>
        <button type="button" disabled={busy || !start} onClick={() => setIsNaming(true)}>
          {t.makeAssistant}
        </button>
        <button
          type="button"
          class="primary"
          disabled={busy || !start}
          onClick={() => whileBusy(applyToChat(run, result))}
        >
          {t.use}
        </button>
      </div>
      {isNaming && (
        <NameDialog
          title={t.makeAssistant}
          initial={shortName(dataset.value!)}
          onSave={(name) => whileBusy(makeAssistant(run, result, name))}
          onClose={() => setIsNaming(false)}
        />
      )}
    </section>
  );
}

/** Whether chats use the result. One that was only kept has a step to go. */
function describeUse(isStored: boolean): string | undefined {
  if (isResultInUse.value) return t.isInUse;
  return isStored && startInUse.value ? t.keptNotInUse : undefined;
}

/** Says what the file needs besides its model, and offers one file that has all of it. */
function Requirements({ run, result, start }: { run: Run; result: Result; start: Setup }) {
  const needs = requiredParts(start, run.settings.method).map(partName);
  if (run.system) needs.push(t.itsSystem);
  if (needs.length === 0) return null;
  const name = shortName(dataset.value!);
  return (
    <div class="notice stack">
      <p>{t.needs(needs.join(", "))}</p>
      <div class="row">
        <Action label={t.downloadWhole} run={() => downloadAsAssistant(run, result, start, name)} />
      </div>
    </div>
  );
}
