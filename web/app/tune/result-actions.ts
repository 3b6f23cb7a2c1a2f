// What the user can do with a run's result. Each keeps it with all that it was tuned with.
import { download } from "../../downloads/index.js";
import { createAssistant } from "../assistants/actions.js";
import { saveAssistantFile } from "../assistants/export.js";
import { explain } from "../errors/explain.js";
import { applySetup } from "../models/index.js";
import { inUse } from "../options/in-use.js";
import { exportSettings, systemPrompt } from "../options/reply-options.js";
import type { Part, Setup } from "../session/setup.js";
import { ask, notify } from "../ui/index.js";
import { navigate } from "../ui/route.js";
import type { Run } from "./database.js";
import { type Result, resultName, startInUse, withResult } from "./result.js";
import { t } from "./strings.js";

/** Puts the file in the library. Returns whether the browser stored it. */
export async function keepResult({ item, file }: Result): Promise<boolean> {
  try {
    return await download(item, [file]);
  } catch (error) {
    notify(`${t.notKept} ${explain(error)}`, { kind: "error" });
    return false;
  }
}

export async function applyToChat(run: Run, result: Result): Promise<void> {
  const start = startInUse.value;
  const system = await systemForChats(run);
  if (!start || system === undefined) return;
  const isStored = await keepResult(result);
  if (!(await applySetup(withResult(start, run, partOf(result, isStored))))) return;
  if (system !== inUse.value?.system) systemPrompt.value = system;
  navigate("#/");
  notify(t.inUse(resultName(result)));
}

/** The prompt that the run was tuned with, unless the user would rather keep the one that they have. */
async function systemForChats({ system: tuned }: Run): Promise<string | undefined> {
  const own = inUse.value?.system ?? "";
  if (tuned === undefined || tuned === own) return own;
  if (own === "") return tuned;
  const answer = await ask({
    title: t.otherSystemTitle,
    text: tuned ? t.tunedWithOtherSystem : t.tunedWithNoSystem,
    answers: { own: t.keepOwnSystem, tuned: tuned ? t.replaceSystem : t.removeSystem },
  });
  return answer && { own, tuned }[answer];
}

export async function makeAssistant(run: Run, result: Result, name: string): Promise<void> {
  const start = startInUse.value;
  if (!start || !(await keepResult(result))) return;
  const setup = withResult(start, run, partOf(result, true));
  if (await createAssistant(name, { setup, system: run.system })) navigate("#/");
}

/** Saves the result in one file with the adapters, the state and the prompt that it needs. */
export async function downloadAsAssistant(run: Run, result: Result, start: Setup, name: string) {
  const part = partOf(result, await keepResult(result));
  const { template, thinking } = run.settings;
  await saveAssistantFile({
    name,
    setup: withResult(start, run, part),
    system: run.system ?? run.settings.system,
    defaults: { ...exportSettings(inUse.value!.assistantId), template, thinking },
  });
}

export function partOf({ item, file }: Result, isStored: boolean): Part {
  return isStored ? { id: item.id, name: item.name } : { name: item.name, sources: [file] };
}
