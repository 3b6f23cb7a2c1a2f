// A model that failed, and the ways on from there.
import { hubItemId } from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { dismissFailure, fallBack, hasCode, load } from "../session/loading.js";
import { backend, device, fitsCpu, QUANTS, smallerQuant } from "../session/memory.js";
import { openingSetup } from "../session/start.js";
import { engine, loaded, type Status } from "../session/state.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { route } from "../ui/route.js";
import { Action } from "../ui/action-button.js";
import { explain } from "../errors/explain.js";
import { formatBytes } from "../i18n/format.js";
import { getEntry } from "./getting.js";
import { smallerEntry } from "./recommending.js";
import { t } from "./strings.js";
import { loadSetup, moveTo, nameOfSetup } from "./using.js";

function titleOf({ error, setup }: Status): string {
  if (hasCode(error, "device-lost")) return t.deviceLost;
  if (hasCode(error, "out-of-memory")) return t.outOfMemory;
  if (hasCode(error, "known-answer")) return t.wrongResults;
  if (!setup || hasCode(error, "runtime")) return t.notStarted;
  const before = loaded.value?.setup;
  const sameModel = engine.value && before?.model === setup.model;
  const vocabulary = sameModel && setup.tokenizer !== before?.tokenizer && setup.tokenizer;
  return t.notLoaded(typeof vocabulary === "object" ? vocabulary.name : nameOfSetup(setup));
}

/** Another try is for the assistant that it failed for, which may have left use since. */
function again({ assistant = "" }: Status, run: () => unknown) {
  return () => {
    activeAssistantId.value = assistant;
    return run();
  };
}

export function Failure(failure: Status) {
  const { error, setup } = failure;
  const strained = hasCode(error, "device-lost", "out-of-memory");
  const before = loaded.value;
  const fallback = before?.setup.model !== setup?.model ? before?.setup.model : undefined;
  const unusableGpu =
    hasCode(error, "device", "known-answer") || (!loaded.value && hasCode(error, "option"));

  return (
    <div class="notice error stack" role="alert">
      <div>
        <strong>{titleOf(failure)}</strong>
        <p>
          {hasCode(error, "device-lost") ? t.deviceLostAbout : explain(error)}{" "}
          {strained && t.chatsSafe}
        </p>
      </div>
      <div class="row">
        <Action
          label={t.retry}
          run={again(failure, () => (setup ? loadSetup(setup) : load(openingSetup)))}
        />
        {strained && <Lighter {...failure} />}
        {unusableGpu && backend !== "cpu" && (
          <Action label={t.useCpu} run={again(failure, () => moveTo("cpu", setup))} />
        )}
        {engine.value && <Action label={t.dismiss} run={dismissFailure} />}
        {!engine.value && (!setup || setup.model) && !hasCode(error, "runtime") && (
          <Action
            label={fallback ? t.backTo(fallback.name) : t.useStarter}
            run={() => fallBack(fallback ? before : { setup: {}, assistant: "" })}
          />
        )}
        {!engine.value && route.value.view !== "models" && (
          <a class="button small quiet" href="#/models">
            {t.otherModels}
          </a>
        )}
      </div>
    </div>
  );
}

/** What would ask less of the device: fewer bits, a smaller model, or no GPU at all. */
function Lighter(failure: Status) {
  const { setup = {}, file } = failure;
  const quant = setup.quant ?? "none";
  const fewerBits = file && smallerQuant(file.memory, quant);
  const entry = file && smallerEntry(file.memory[quant]);
  const cpuQuant = [quant, ...QUANTS].find((other) => fitsCpu(file?.memory[other] ?? 0));
  const onGpu = device.value?.onGpu;
  return (
    <>
      {fewerBits && (
        <Action
          label={t.retryAs(fewerBits, formatBytes(file.memory[fewerBits]))}
          run={again(failure, () => loadSetup({ ...setup, quant: fewerBits }))}
        />
      )}
      {entry && (
        <Action
          label={
            findItem(hubItemId(entry))?.complete
              ? t.useName(entry.title)
              : t.downloadSmaller(entry.title, formatBytes(entry.bytes))
          }
          run={() => getEntry(entry)}
        />
      )}
      {onGpu && cpuQuant && (
        <Action
          label={cpuQuant === quant ? t.useCpu : t.useCpuAs(cpuQuant)}
          run={again(failure, () => moveTo("cpu", { ...setup, quant: cpuQuant }))}
        />
      )}
    </>
  );
}
