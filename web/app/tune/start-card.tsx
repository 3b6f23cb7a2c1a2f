// What a run starts from, and what its result will therefore need.
import { switchTo } from "../assistants/actions.js";
import { applySetup, InUseFacts } from "../models/index.js";
import { inUse } from "../options/in-use.js";
import { assistantName } from "../session/assistant-name.js";
import { additionNames, additionsOf, partName } from "../session/description.js";
import type { Setup } from "../session/setup.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { Action, notify } from "../ui/index.js";
import { choices } from "./choices.js";
import type { Run } from "./database.js";
import { requiredParts, startInUse } from "./result.js";
import { run } from "./stored-run.js";
import { t } from "./strings.js";

export function StartCard() {
  return (
    <section class="card stack" aria-labelledby="tune-start">
      <h2 id="tune-start">{t.startsFrom}</h2>
      {run.value ? <StartOfRun run={run.value} /> : <StartOfNextRun />}
    </section>
  );
}

function StartOfRun({ run }: { run: Run }) {
  // Version 0.1.0 stored no setup, and a title that names the model alone.
  const { title, assistant, setup = startInUse.value } = run.model;
  if (!setup) return <p class="small">{title}</p>;
  const system = run.settings.system ?? "";
  return <InUseFacts assistantId={existingAssistantId(assistant)} setup={setup} system={system} />;
}

function StartOfNextRun() {
  if (!inUse.value) return <p class="small muted">{t.noModelYet}</p>;
  const { assistantId, setup, system } = inUse.value;
  return (
    <>
      <InUseFacts assistantId={assistantId} setup={setup} system={system} />
      {system && <p class="small muted">{t.aboutSystem}</p>}
      {additionsOf(setup).length > 0 && <AdditionsNotice setup={setup} />}
    </>
  );
}

function AdditionsNotice({ setup }: { setup: Setup }) {
  const { method } = choices.value;
  const required = requiredParts(setup, method).map(partName);
  const replacedState = method === "state" ? setup.state : undefined;
  return (
    <div class="notice stack">
      {replacedState && <p>{t.buildsOnState(partName(replacedState))}</p>}
      {required.length > 0 && <p>{t.willNeed(required.join(", "))}</p>}
      <div class="row">
        <Action label={t.startFromModelAlone} run={() => takeOffAdditions(setup)} />
      </div>
    </div>
  );
}

/** This changes the assistant in use, as the Models view would. So it says that, and offers to undo it. */
async function takeOffAdditions(setup: Setup): Promise<void> {
  const assistant = activeAssistantId.value;
  if (!(await applySetup({ ...setup, lora: [], state: undefined }))) return;

  async function undo() {
    if (await switchTo(assistant)) await applySetup(setup);
  }
  const message = t.takenOff(additionNames(setup).join(", "), assistantName(assistant));
  notify(message, { action: { label: t.undo, run: undo } });
}
