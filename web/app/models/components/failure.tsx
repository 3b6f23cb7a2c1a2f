// The notice for a model that has failed to load or has been lost, with the ways to recover.
import { hubItemId } from "../../../downloads/index.js";
import { explain } from "../../errors/explain.js";
import { formatBytes } from "../../i18n/format.js";
import { findItem } from "../../library/index.js";
import { partName } from "../../session/description.js";
import { fallBack, load } from "../../session/loader.js";
import { backend, device, fitsCpu, QUANTS, smallerQuant } from "../../session/memory.js";
import { dismissFailure, hasCode } from "../../session/outcome.js";
import { openingSetup } from "../../session/start.js";
import { engine, loaded, type Status } from "../../session/state.js";
import { activeAssistantId, DEFAULT_ASSISTANT } from "../../storage/assistant-settings.js";
import { Action } from "../../ui/index.js";
import { route } from "../../ui/route.js";
import { loadOnBackend, loadSetup, modelNameOf } from "../actions/activate.js";
import { downloadEntry } from "../actions/download.js";
import { smallerEntry } from "../recommendation.js";
import { t } from "../strings.js";

export function Failure({ failure }: { failure: Status }) {
  const { error, setup } = failure;
  const hasModel = engine.value !== undefined;
  const isOverloaded = hasCode(error, "device-lost", "out-of-memory");
  // On the first load, an option error means that `?backend=` asks for what is not there.
  const isGpuUnusable =
    hasCode(error, "device", "known-answer") || (!loaded.value && hasCode(error, "option"));
  const starterFailed = setup !== undefined && !setup.model;
  const canFallBack = !hasModel && !starterFailed && !hasCode(error, "runtime");
  const retry = () => (setup ? loadSetup(setup) : load(openingSetup));

  return (
    <div class="notice error stack" role="alert">
      <div>
        <strong>{titleOf(failure)}</strong>
        <p>
          {hasCode(error, "device-lost") ? t.deviceLostAbout : explain(error)}{" "}
          {isOverloaded && t.chatsSafe}
        </p>
      </div>
      <div class="row">
        <Retry failure={failure} label={t.retry} run={retry} />
        {isOverloaded && <LighterChoices failure={failure} />}
        {isGpuUnusable && backend !== "cpu" && (
          <Retry failure={failure} label={t.useCpu} run={() => loadOnBackend("cpu", setup)} />
        )}
        {hasModel && <Action label={t.dismiss} run={dismissFailure} />}
        {canFallBack && <FallBack failure={failure} />}
        {!hasModel && route.value.view !== "models" && (
          <a class="button small quiet" href="#/models">
            {t.otherModels}
          </a>
        )}
      </div>
    </div>
  );
}

function titleOf({ error, setup }: Status): string {
  if (hasCode(error, "device-lost")) return t.deviceLost;
  if (hasCode(error, "out-of-memory")) return t.outOfMemory;
  if (hasCode(error, "known-answer")) return t.wrongResults;
  if (!setup || hasCode(error, "runtime")) return t.notStarted;

  // If the model in use was only given another vocabulary, that is what failed.
  const inUse = engine.value ? loaded.value?.setup : undefined;
  const { model, tokenizer } = setup;
  const onlyVocabularyChanged = inUse && inUse.model === model && inUse.tokenizer !== tokenizer;
  if (onlyVocabularyChanged && typeof tokenizer === "object") return t.notLoaded(tokenizer.name);
  return t.notLoaded(modelNameOf(setup));
}

/** A button that loads again, for the assistant whose load failed. Another may be active by now. */
function Retry({ failure, label, run }: { failure: Status; label: string; run: () => unknown }) {
  function retry() {
    activeAssistantId.value = failure.assistant ?? DEFAULT_ASSISTANT;
    run();
  }
  return <Action label={label} run={retry} />;
}

/** The button that goes back to the previous model, or to the starter if there is no other. */
function FallBack({ failure }: { failure: Status }) {
  const previous = loaded.value;
  const previousModel = previous?.setup.model;
  if (previousModel && previousModel !== failure.setup?.model) {
    return <Action label={t.backTo(partName(previousModel))} run={() => fallBack(previous)} />;
  }
  const starter = { setup: {}, assistant: DEFAULT_ASSISTANT };
  return <Action label={t.useStarter} run={() => fallBack(starter)} />;
}

/** Buttons for what would ask less of the GPU: fewer bits, a smaller model, or the CPU. */
function LighterChoices({ failure }: { failure: Status }) {
  const { setup = {}, file: header } = failure;
  const quant = setup.quant ?? "none";
  const fewerBits = header && smallerQuant(header.memory, quant);
  const smaller = header && smallerEntry(header.memory[quant]);
  const isSmallerStored = smaller && findItem(hubItemId(smaller))?.complete;
  const cpuQuant = [quant, ...QUANTS].find((other) => fitsCpu(header?.memory[other] ?? 0));
  return (
    <>
      {fewerBits && (
        <Retry
          failure={failure}
          label={t.retryAs(fewerBits, formatBytes(header.memory[fewerBits]))}
          run={() => loadSetup({ ...setup, quant: fewerBits })}
        />
      )}
      {smaller && (
        <Action
          label={
            isSmallerStored
              ? t.useName(smaller.title)
              : t.downloadSmaller(smaller.title, formatBytes(smaller.bytes))
          }
          run={() => downloadEntry(smaller)}
        />
      )}
      {device.value?.onGpu && cpuQuant && (
        <Retry
          failure={failure}
          label={cpuQuant === quant ? t.useCpu : t.useCpuAs(cpuQuant)}
          run={() => loadOnBackend("cpu", { ...setup, quant: cpuQuant })}
        />
      )}
    </>
  );
}
