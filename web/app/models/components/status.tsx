// The engine's progress, failures and warnings, for the top of any view that needs a model.
import { signal } from "@preact/signals";
import type { Item } from "../../../downloads/index.js";
import { explain, explainWarning } from "../../errors/explain.js";
import { controlLabels } from "../../i18n/controls.js";
import { downloads, items } from "../../library/index.js";
import { describeSetup } from "../../session/description.js";
import { fallBack } from "../../session/loader.js";
import { missingParts } from "../../session/missing-parts.js";
import type { Setup } from "../../session/setup.js";
import { outdated } from "../../session/site-files.js";
import { isSitePart } from "../../session/site.js";
import { crashedOn } from "../../session/start.js";
import { info, loaded, type Status, status } from "../../session/state.js";
import { Action } from "../../ui/index.js";
import { loadSetup, loadSiteModel, modelNameOf } from "../actions/activate.js";
import { chooseFiles } from "../actions/file-picker.js";
import { t } from "../strings.js";
import { DownloadRow } from "./download-row.js";
import { Failure } from "./failure.js";
import { TunedOnNotice } from "./tuning-notices.js";

/** The warnings that the user has dismissed since the page was opened. */
const dismissedWarnings = signal<readonly string[]>([]);

/** The engine's status, and under it the downloads that were started in this visit. */
export function ModelStatus() {
  return (
    <>
      <EngineStatus />
      {items.value.filter(isShownAsDownload).map((item) => (
        <div class="card compact" key={item.id}>
          <DownloadRow item={item} />
        </div>
      ))}
    </>
  );
}

function isShownAsDownload(item: Item): boolean {
  if (item.complete || !downloads.value.has(item.id)) return false;
  const isFailedSiteUpdate = outdated.value && isSitePart(item); // It has a notice of its own.
  return !isFailedSiteUpdate;
}

/** The one most pressing thing about the engine: a failure, progress, or something to know. */
export function EngineStatus() {
  const current = status.value;
  if (current.error) return <Failure failure={current} />;
  if (current.phase !== "ready") {
    // While the site's own model is downloading, that has a progress bar of its own.
    const siteIsDownloading = [...downloads.value.keys()].some((id) => isSitePart({ id }));
    return siteIsDownloading && !current.setup ? null : <Loading {...current} />;
  }
  if (crashedOn.value) return <CrashNotice setup={crashedOn.value} />;
  if (missingParts.value.length > 0) return <MissingPartsNotice />;
  if (outdated.value) return <OutdatedSiteNotice />;
  if (info.value?.tokenizer === null) return <VocabularyNotice />;
  return (
    <>
      <Warnings />
      <TunedOnNotice />
    </>
  );
}

function Loading({ phase, progress, setup }: Status) {
  const name = setup ? modelNameOf(setup) : t.theModel;
  let label = t.loading(name);
  if (phase === "starting") label = t.startingPython;
  else if (progress?.stage === "kernels") label = t.compiling(name);

  const isMeasured = progress && progress.done < progress.total;
  return (
    <div class="card compact download">
      <div class="entry small">
        <p class="grow" role="status">
          {label}
        </p>
        {isMeasured && (
          <span class="muted figures">{Math.floor((100 * progress.done) / progress.total)}%</span>
        )}
        {phase === "loading" && setup?.model && <Action label={t.cancel} run={() => fallBack()} />}
      </div>
      <progress
        key={isMeasured} // Only a new element becomes indeterminate again.
        aria-label={label}
        {...(isMeasured ? { value: progress.done, max: progress.total } : {})}
      />
    </div>
  );
}

/** Says that a model was not loaded again, because the tab died while loading it last time. */
function CrashNotice({ setup }: { setup: Setup }) {
  return (
    <div class="notice warning stack" role="alert">
      <p>{t.crashed(modelNameOf(setup))}</p>
      <div class="row">
        <Action label={t.retry} run={() => loadSetup(setup)} />
        <Action label={t.dismiss} run={() => (crashedOn.value = undefined)} />
      </div>
    </div>
  );
}

/** Says that files which the last visit used are not in use now, and what is. */
function MissingPartsNotice() {
  const names = missingParts.value.map(({ name }) => name).join(", ");
  const { setup } = loaded.value!;
  return (
    <div class="notice warning stack" role="alert">
      <p>{t.partsMissing(names, describeSetup(setup, modelNameOf(setup)))}</p>
      <div class="row">
        <Action label={t.openAgain} run={() => chooseFiles()} />
        <Action label={t.dismiss} run={() => (missingParts.value = [])} />
      </div>
    </div>
  );
}

function OutdatedSiteNotice() {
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

function VocabularyNotice() {
  return (
    <div class="notice warning stack" role="alert">
      <p>{t.needsVocabulary}</p>
      <div class="row">
        <Action label={controlLabels.tokenizer} run={() => chooseFiles("vocabulary")} />
      </div>
    </div>
  );
}

/** What the engine had to say about the last load. */
function Warnings() {
  const all = (info.value?.warningParts ?? []).map((parts) => explainWarning(parts));
  const warnings = all.filter((text) => !dismissedWarnings.value.includes(text));
  if (warnings.length === 0) return null;

  function dismiss() {
    dismissedWarnings.value = [...dismissedWarnings.value, ...warnings];
  }
  return (
    <div class="notice warning stack" role="status">
      {warnings.map((text) => (
        <p key={text}>{text}</p>
      ))}
      <div class="row">
        <Action label={t.dismiss} run={dismiss} />
      </div>
    </div>
  );
}
