// What a run will take, how far it has come, and its buttons.
import type { TuneEstimate } from "rwkv-web";
import { switchTo } from "../assistants/actions.js";
import { assistantName } from "../session/assistant-name.js";
import { Action } from "../ui/action-button.js";
import { formatBytes, formatDuration, joinDetails } from "../i18n/format.js";
import { engine } from "../session/index.js";
import { fits } from "../session/memory.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { ignoreDoubleClick } from "../ui/index.js";
import { useAnswer } from "./answer.js";
import { settings } from "./choices.js";
import { examplesOf } from "./data.js";
import { Plot } from "./plot.js";
import * as state from "./state.js";
import type { Run } from "./store.js";
import { t } from "./strings.js";

export function TrainingCard({ readable }: { readable: boolean }) {
  const [data, run, running] = [state.data.value, state.run.value, state.running.value];
  const wanted = settings.value;
  const estimate = useAnswer(
    data && readable && !run
      ? (client, signal) => client.estimateTuning({ ...wanted, examples: examplesOf(data), signal })
      : undefined,
    [data, wanted],
  );
  const error = state.failure.value ?? estimate.error;
  const mayGoOn = state.onItsModel.value && (state.stepsLeft.value > 0 || !run?.result);
  const ready = run ? mayGoOn : !!estimate.value && !!engine.value;

  return (
    <section class="card stack" aria-labelledby="tune-training">
      <h2 id="tune-training">{t.training}</h2>
      {estimate.value && !run && <Estimate {...estimate.value} />}
      {run && <Plot {...run} bestStep={run.result?.bestStep} />}
      {running && <progress aria-label={t.training} max={run?.steps} value={running.last?.step} />}
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {run && state.unstored.value && <p class="notice warning">{t.unstored}</p>}
      {run && !running && engine.value && !state.onItsModel.value && <OtherModel {...run.model} />}
      <div class="row end">
        <p class="small muted standing" role={running ? undefined : "status"}>
          {run ? standing() : !readable ? t.chooseFirst : !estimate.value && !error && t.measuring}
        </p>
        {run && !running && (
          <button type="button" onClick={ignoreDoubleClick(state.startOver)}>
            {t.startOver}
          </button>
        )}
        <button
          key="main"
          type="button"
          class={running || run?.result ? "" : "primary"}
          disabled={running ? running.stopping : !ready}
          onClick={ignoreDoubleClick(running ? state.stop : state.start)}
        >
          {running ? t.stop : run ? t.goOn : t.start}
        </button>
      </div>
    </section>
  );
}

function OtherModel({ title, assistant }: Run["model"]) {
  const id = existingAssistantId(assistant);
  if (id === activeAssistantId.value) return <p class="notice">{t.otherModel(title)}</p>;
  return (
    <div class="notice row">
      <span class="grow">{t.otherAssistant(assistantName(id))}</span>
      <Action label={t.switchBack} run={() => switchTo(id)} />
    </div>
  );
}

function standing(): string {
  const [{ losses, steps, result }, running] = [state.run.value!, state.running.value];
  if (running?.stopping) return t.stopping;
  if (running && !running.last) return t.starting;
  const step = t.step(losses.length, steps);
  if (running) return joinDetails(step, t.left(formatDuration(running.last!.secondsLeft)));
  return joinDetails(step, !result ? t.cutOff : losses.length < steps ? t.stopped : t.finished);
}

function Estimate({ seconds, memoryBytes, steps, batch, heldOut }: TuneEstimate) {
  const figures = [
    [t.time, t.about(formatDuration(seconds))],
    [t.memory, formatBytes(memoryBytes)],
    [t.work, t.stepsOf(steps, batch)],
    [t.heldOut, t.someExamples(heldOut)],
  ];
  return (
    <>
      <dl class="estimate">
        {figures.map(([name, figure]) => (
          <div>
            <dt>{name}</dt>
            <dd>{figure}</dd>
          </div>
        ))}
      </dl>
      {!fits(memoryBytes) && <p class="notice warning">{t.tooMuchMemory}</p>}
    </>
  );
}
