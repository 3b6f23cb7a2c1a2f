// The title and the body of each dialog about models.
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import {
  entryTitle,
  hostOf,
  hubItemId,
  type Item,
  type Layout,
  type ModelLocation,
  totalBytes,
} from "../../../downloads/index.js";
import { explain } from "../../errors/explain.js";
import { controlLabels } from "../../i18n/controls.js";
import { formatBytes } from "../../i18n/format.js";
import { findItem, itemName } from "../../library/index.js";
import { assistantName } from "../../session/assistant-name.js";
import { partName } from "../../session/description.js";
import { type Adapter, assistantsUsing, type Part, type Setup } from "../../session/setup.js";
import { isUsedByOtherTab } from "../../session/tabs/roster.js";
import {
  applyAdapter,
  deleteItem,
  loadSetup,
  modelNameOf,
  renameItem,
} from "../actions/activate.js";
import { downloadEntry } from "../actions/download.js";
import { switchToModelScope } from "../actions/hub-fallback.js";
import { lookUp } from "../actions/open.js";
import { closeDialog, type DialogState, type ErrorDialog } from "../dialog-state.js";
import { t } from "../strings.js";
import { DialogButtons } from "./buttons.js";
import { RepositoryFiles } from "./repository-files.js";
import { Review } from "./review.js";
import { ValueForm } from "./value-form.js";

/** A title may be whatever was pasted into the address field. */
const MAX_TITLE_LENGTH = 200;

export function contentsOf(state: DialogState): { title: string; body: ComponentChildren } {
  switch (state.type) {
    case "waiting":
      return { title: state.name.slice(0, MAX_TITLE_LENGTH), body: <Waiting /> };
    case "review":
      return { title: state.candidate.spec.name, body: <Review {...state.candidate} /> };
    case "choices":
      return { title: state.repo, body: <RepositoryFiles {...state} /> };
    case "link":
      return { title: t.linkTitle, body: <LinkOffer {...state} /> };
    case "alpha":
      return { title: t.alphaTitle, body: <AdapterAlpha {...state} /> };
    case "model-alpha":
      return { title: t.alphaTitle, body: <ModelAlpha {...state} /> };
    case "layout":
      return { title: t.layoutTitle, body: <LayoutQuestion {...state} /> };
    case "strength":
      return { title: t.strength, body: <Strength {...state} /> };
    case "rename":
      return { title: t.rename, body: <Rename {...state} /> };
    case "delete":
      return { title: t.deleteTitle, body: <ConfirmDelete {...state} /> };
    case "error":
      return { title: state.title, body: <ErrorMessage {...state} /> };
  }
}

function Waiting() {
  return (
    <>
      <p class="muted">{t.reading}</p>
      <progress aria-label={t.reading} />
    </>
  );
}

/** The offer of a `?model=` link. A catalogue model takes one click, and any other is looked up. */
function LinkOffer({ text, location }: { text: string; location: ModelLocation }) {
  let name = text;
  let isStored = false;
  let action = { label: t.lookUp, run: () => lookUp(text, location) };
  if ("hub" in location && location.entry) {
    const { entry, hub } = location;
    name = entryTitle(entry);
    isStored = findItem(hubItemId(entry))?.complete ?? false;
    const label = isStored ? t.use : t.downloadSize(formatBytes(entry.bytes));
    action = { label, run: () => downloadEntry(entry, hub) };
  }
  return (
    <>
      <p class="entry-name">{name}</p>
      <p class="muted">{isStored ? t.offerStored : t.linkAbout(hostOf(location))}</p>
      <DialogButtons cancelLabel={t.notNow} action={action} />
    </>
  );
}

function AdapterAlpha({ adapter }: { adapter: Adapter }) {
  return (
    <ValueForm
      type="number"
      label={controlLabels.alpha}
      about={t.alphaAbout(partName(adapter.part))}
      initial={adapter.alpha}
      onSubmit={(alpha) => applyAdapter({ ...adapter, alpha: Number(alpha) })}
    />
  );
}

/** Asks for the alpha of a LoRA that a model's own file holds unmerged. */
function ModelAlpha({ setup }: { setup: Setup }) {
  return (
    <ValueForm
      type="number"
      label={controlLabels.alpha}
      about={t.modelAlphaAbout(modelNameOf(setup))}
      initial={setup.loraAlpha}
      onSubmit={(alpha) => loadSetup({ ...setup, loraAlpha: Number(alpha) })}
    />
  );
}

/** Asks which program wrote a file that does not show it, and then tries the file again. */
function LayoutQuestion({ part, retry }: { part: Part; retry: () => unknown }) {
  function answer(layout: Layout) {
    closeDialog();
    part.layout = layout;
    retry();
  }
  return (
    <>
      <p>{t.layoutAbout(part.name)}</p>
      <div class="row end">
        <button type="button" autofocus onClick={closeDialog}>
          {t.cancel}
        </button>
        <button type="button" onClick={() => answer("canonical")}>
          {t.layoutOfTrainer}
        </button>
        <button type="button" onClick={() => answer("web-rwkv")}>
          {t.layoutOfWebRwkv}
        </button>
      </div>
    </>
  );
}

function Strength({ adapter }: { adapter: Adapter }) {
  return (
    <ValueForm
      type="number"
      label={t.strength}
      about={t.strengthAbout(partName(adapter.part))}
      initial={adapter.strength ?? 1}
      onSubmit={(strength) => applyAdapter({ ...adapter, strength: Number(strength) })}
    />
  );
}

function Rename({ item }: { item: Item }) {
  function rename(name: string) {
    if (name.trim()) void renameItem(item, name.trim());
  }
  return <ValueForm type="text" label={t.name} initial={item.name} onSubmit={rename} />;
}

function ConfirmDelete({ item }: { item: Item }) {
  const action = { label: t.delete, run: () => deleteItem(item) };
  const [isUsedElsewhere, setIsUsedElsewhere] = useState(false);
  useEffect(() => void isUsedByOtherTab(item.id).then(setIsUsedElsewhere), [item.id]);
  return (
    <>
      <p>{t.deleteAbout(itemName(item), formatBytes(totalBytes(item)))}</p>
      {assistantsUsing(item.id).map((id) => (
        <p class="notice warning">{t.neededBy(assistantName(id))}</p>
      ))}
      {isUsedElsewhere && <p class="notice warning">{t.usedByOtherTab}</p>}
      <DialogButtons cancelLabel={t.cancel} action={action} look="danger" />
    </>
  );
}

function ErrorMessage({ error, action, retryOnModelScope }: ErrorDialog) {
  function switchAndRetry() {
    closeDialog();
    switchToModelScope();
    retryOnModelScope?.();
  }

  return (
    <>
      <p role="alert">{explain(error)}</p>
      {retryOnModelScope && (
        <div class="notice stack">
          <p>{t.modelScopeAbout}</p>
          <div class="row">
            <button type="button" class="primary" onClick={switchAndRetry}>
              {t.useModelScope}
            </button>
          </div>
        </div>
      )}
      <DialogButtons cancelLabel={t.ok} action={action} look={retryOnModelScope ? "" : "primary"} />
    </>
  );
}
