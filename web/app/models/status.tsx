// Progress and failures of the engine, for the top of any view that needs a model.
import { signal } from "@preact/signals";
import { downloads } from "../library/downloads.js";
import { items } from "../library/store.js";
import { cancelLoad, dismissFailure, hasCode, load } from "../session/loading.js";
import { backend, smallerQuant } from "../session/memory.js";
import { isSiteItem } from "../session/site.js";
import { crashedOn, openingSetup } from "../session/start.js";
import { engine, info, loaded, type Status, status } from "../session/state.js";
import { route } from "../shell/route.js";
import { DownloadRow } from "./download-row.js";
import { explain } from "./explain.js";
import { formatBytes } from "./format.js";
import { chooseFiles } from "./picking.js";
import { t } from "./strings.js";
import { loadSetup, moveToCpu, nameOfSetup } from "./using.js";

export function ModelStatus() {
  const arriving = items.value.filter((item) => !item.complete && downloads.value.has(item.id));
  return (
    <>
      <EngineStatus />
      {arriving.map((item) => (
        <div class="card compact" key={item.id}>
          <DownloadRow item={item} />
        </div>
      ))}
    </>
  );
}

export function EngineStatus() {
  const now = status.value;
  if (now.error) return <Failure {...now} />;
  // The site's own model is still arriving, and has a progress bar of its own.
  const arriving = [...downloads.value.keys()].some((id) => isSiteItem({ id }));
  if (now.phase !== "ready" && !now.setup && arriving) return null;
  if (now.phase !== "ready") return <Loading {...now} />;
  if (crashedOn.value) {
    return (
      <div class="notice warning stack" role="alert">
        <p>{t.crashed(nameOfSetup(crashedOn.value))}</p>
        <div class="row">
          <Action label={t.retry} run={() => loadSetup(crashedOn.value!)} />
          <Action label={t.dismiss} run={() => (crashedOn.value = undefined)} />
        </div>
      </div>
    );
  }
  if (info.value?.tokenizer !== null) return <Warnings />;
  return (
    <div class="notice warning stack" role="alert">
      <p>{t.needsVocabulary}</p>
      <div class="row">
        <Action label={t.chooseVocabulary} run={() => chooseFiles("vocabulary")} />
      </div>
    </div>
  );
}

/** Until the page is opened again. */
const dismissed = signal<readonly string[]>([]);

function Warnings() {
  const warnings = info.value?.warnings.filter((text) => !dismissed.value.includes(text)) ?? [];
  if (!warnings.length) return null;
  const dismiss = () => (dismissed.value = [...dismissed.value, ...warnings]);
  return (
    <div class="notice warning stack" role="status">
      {warnings.map((text) => (
        <p key={text}>{explain(text)}</p>
      ))}
      <div class="row">
        <Action label={t.dismiss} run={dismiss} />
      </div>
    </div>
  );
}

function Loading({ phase, progress, setup }: Status) {
  const name = setup ? nameOfSetup(setup) : t.theModel;
  const compiling = progress?.stage === "kernels";
  const label =
    phase === "starting" ? t.startingPython : compiling ? t.compiling(name) : t.loading(name);
  const measured = progress && progress.done < progress.total;
  return (
    <div class="card compact download">
      <div class="entry small">
        <p class="grow" role="status">
          {label}
        </p>
        {measured && (
          <span class="muted figures">{Math.floor((100 * progress.done) / progress.total)}%</span>
        )}
        {phase === "loading" && setup?.model && <Action label={t.cancel} run={cancelLoad} />}
      </div>
      <progress
        key={measured}
        aria-label={label}
        {...(measured ? { value: progress.done, max: progress.total } : {})}
      />
    </div>
  );
}

function titleOf({ error, setup }: Status): string {
  if (hasCode(error, "device-lost")) return t.deviceLost;
  if (hasCode(error, "out-of-memory")) return t.outOfMemory;
  if (hasCode(error, "known-answer")) return t.wrongResults;
  return setup && !hasCode(error, "runtime") ? t.notLoaded(nameOfSetup(setup)) : t.notStarted;
}

function Failure(failure: Status) {
  const { error, setup, file } = failure;
  const strained = hasCode(error, "device-lost", "out-of-memory");
  const smaller = strained && file && smallerQuant(file.memory, setup?.quant ?? "none");
  const before = loaded.value?.setup;
  const fallback = before?.model && before.model !== setup?.model ? before : {};

  return (
    <div class="notice error stack" role="alert">
      <div>
        <strong>{titleOf(failure)}</strong>
        <p>
          {explain(error)} {strained && t.chatsSafe}
        </p>
      </div>
      <div class="row">
        <Action label={t.retry} run={() => (setup ? loadSetup(setup) : load(openingSetup))} />
        {smaller && (
          <Action
            label={t.retryAs(smaller, formatBytes(file.memory[smaller]))}
            run={() => loadSetup({ ...setup, quant: smaller })}
          />
        )}
        {engine.value && <Action label={t.dismiss} run={dismissFailure} />}
        {!engine.value && (!setup || setup.model) && !hasCode(error, "runtime") && (
          <Action
            label={fallback.model ? t.backTo(fallback.model.name) : t.useStarter}
            run={() => load(fallback)}
          />
        )}
        {backend !== "cpu" &&
          (hasCode(error, "device", "known-answer") ||
            (!loaded.value && hasCode(error, "option"))) && (
            <Action label={t.useCpu} run={() => moveToCpu(setup)} />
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

function Action({ label, run }: { label: string; run: () => unknown }) {
  return (
    <button type="button" class="small" onClick={() => run()}>
      {label}
    </button>
  );
}
