// Progress and failures of the engine, for the top of any view that needs a model.
import { signal } from "@preact/signals";
import { downloads, items } from "../library/index.js";
import { fallBack } from "../session/loading.js";
import { isSiteItem, outdated } from "../session/site-files.js";
import { crashedOn } from "../session/start.js";
import { info, type Status, status } from "../session/state.js";
import { Action } from "../ui/action-button.js";
import { DownloadRow } from "./download-row.js";
import { explain } from "../errors/explain.js";
import { Failure } from "./failure.js";
import { chooseFiles } from "./picking.js";
import { t } from "./strings.js";
import { loadSetup, loadSiteModel, nameOfSetup } from "./using.js";

export function ModelStatus() {
  const arriving = items.value.filter(
    (item) =>
      !item.complete && downloads.value.has(item.id) && !(outdated.value && isSiteItem(item)),
  );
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
  if (outdated.value) {
    return (
      <div class="notice warning stack" role="alert">
        <p>
          {t.siteOutdated} {explain(outdated.value)}
        </p>
        <div class="row">
          <Action label={t.retry} run={loadSiteModel} />
          <Action label={t.dismiss} run={() => (outdated.value = undefined)} />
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
        {phase === "loading" && setup?.model && <Action label={t.cancel} run={() => fallBack()} />}
      </div>
      <progress
        key={measured}
        aria-label={label}
        {...(measured ? { value: progress.done, max: progress.total } : {})}
      />
    </div>
  );
}
