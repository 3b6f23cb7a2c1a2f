// Downloading a model, an adapter or a state into the library, and then using it.
import { signal } from "@preact/signals";
import {
  type CatalogueEntry,
  commitUpdates,
  download,
  entryLocation,
  hasReason,
  hubItemId,
  type Item,
  type ItemSpec,
  lookUpFiles,
  type LookupResult,
  planDownload,
  removeItem,
  storedFiles,
  totalBytes,
  updateItem,
  verifyOnServer,
} from "../../../downloads/index.js";
import { findItem, hub } from "../../library/index.js";
import { hasCode } from "../../session/outcome.js";
import { proposeQuant } from "../../session/memory.js";
import { baseKey } from "../../session/setup.js";
import { loaded } from "../../session/state.js";
import { notify } from "../../ui/index.js";
import {
  type ErrorDialog,
  showDialog,
  showOpenFailure,
  withWaitingDialog,
} from "../dialog-state.js";
import { t } from "../strings.js";
import { activate } from "./activate.js";
import {
  isOnOtherHub,
  modelScopeMayHelp,
  moveDownload,
  switchToModelScope,
} from "./hub-fallback.js";
import { identify, urlsOf } from "./identify.js";

/** A download over this size is worth asking the browser not to evict the library. */
const WORTH_PERSISTING_BYTES = 4 * 2 ** 20;

/** The ids of the catalogue's entries that the hub is being asked about. */
export const connectingIds = signal<readonly string[]>([]);

/** Downloads one of the catalogue's models and loads it, with no dialog in between. */
export async function downloadEntry(entry: CatalogueEntry, hubAddress = hub.value): Promise<void> {
  const id = hubItemId(entry);
  const known = findItem(id);
  if (known) return resumeDownload(known);

  let found: LookupResult;
  connectingIds.value = [...connectingIds.value, id];
  try {
    found = await lookUpFiles(entryLocation(entry, hubAddress)); // For its commit and its hash.
  } catch (error) {
    const action = { label: t.retry, run: () => downloadEntry(entry, hubAddress) };
    const mayHelp = modelScopeMayHelp(error, hubAddress, entry.repo);
    const retryOnModelScope = mayHelp ? () => downloadEntry(entry) : undefined;
    return showDownloadFailure(error, { action, retryOnModelScope });
  } finally {
    connectingIds.value = connectingIds.value.filter((other) => other !== id);
  }
  if ("spec" in found) await downloadAndUse(found.spec);
  else showDialog({ type: "choices", ...found });
}

/** Goes on with a download, on the hub that is set now. */
export async function resumeDownload(item: Item): Promise<void> {
  if (!isOnOtherHub(item)) return downloadAndUse(item);
  await moveDownload(item).then(downloadAndUse, showDownloadFailure);
}

export function resumeOnModelScope(item: Item): Promise<void> {
  switchToModelScope();
  return resumeDownload(item);
}

/** Downloads whatever of these files is not stored yet, and then puts them to use. */
export async function downloadAndUse(wanted: ItemSpec): Promise<void> {
  const spec = await planDownload(wanted).catch(() => wanted);
  const wasStored = findItem(spec.id)?.complete;
  const modelAtStart = loadedBase();
  // Firefox asks the user about this, so it is done only after a click.
  if (!wasStored && totalBytes(spec) > WORTH_PERSISTING_BYTES) void navigator.storage?.persist?.();

  if (!(await downloadOrReport(spec))) return;
  const checked = await checkDownloaded({ ...findItem(spec.id)!, quant: spec.quant });
  if (!checked) return;
  if (checked.replaces) await commitUpdates([spec.id]);
  // An update has now taken over the old item's id, name and vocabulary.
  const item = { ...findItem(checked.replaces ?? spec.id)!, quant: checked.quant };

  const userChoseAnotherMeanwhile = loadedBase() !== modelAtStart;
  if (userChoseAnotherMeanwhile) {
    notify(t.downloaded(spec.name), { action: { label: t.use, run: () => activate(item) } });
    return;
  }
  const isActive = await activate(item);
  if (isActive && item.kind === "model" && !wasStored) notify(t.ready(spec.name));
}

/** A text that changes with the loaded model, even to another of the same name. */
function loadedBase(): string {
  return baseKey({ model: loaded.value?.setup.model });
}

/** Returns whether the download is complete, rather than paused or failed. */
async function downloadOrReport(spec: ItemSpec): Promise<boolean> {
  try {
    return await download(spec);
  } catch (error) {
    const hasRowInLibrary = findItem(spec.id) !== undefined; // That row shows the failure.
    if (hasRowInLibrary) return false;
    const cannotStore = hasReason(error, "storage-full", "storage-refused");
    const action = { label: t.runUnstored, run: () => runFromServer(spec) };
    showDownloadFailure(error, cannotStore ? { action } : {});
    return false;
  }
}

/**
 * Reads a download's header, if that was not done before, for its kind and a quantisation that fits.
 * Returns undefined if it cannot be opened. It is then deleted, unless a hash shows it to be intact.
 */
async function checkDownloaded(item: Item): Promise<ItemSpec | undefined> {
  // An update with no hash may be a half-uploaded file, which must not replace a whole one.
  const isUnverifiedUpdate = item.replaces && !item.files.some((file) => file.sha256);
  const headerWasRead = item.quant !== undefined && !isUnverifiedUpdate;
  if (item.kind !== "model" || headerWasRead) return item;
  try {
    const { spec, header } = await identify(item, await storedFiles(item.id, item.name));
    await updateItem(item.id, { kind: spec.kind });
    return { ...spec, quant: item.quant ?? (header && proposeQuant(header.memory)) };
  } catch (error) {
    const isVerifiedOrPicked = item.files.some((file) => file.sha256 || !file.url);
    if (hasCode(error, "file") && !isVerifiedOrPicked)
      await removeItem(item).catch(() => undefined);
    showOpenFailure(error);
    return undefined;
  }
}

/** Uses files straight from their server, with no stored copy, once their hashes are checked. */
export async function runFromServer(spec: ItemSpec): Promise<boolean> {
  let isVerified = false;
  await withWaitingDialog(spec.name, async (signal) => {
    await verifyOnServer(spec.files, undefined, signal);
    isVerified = true;
    return undefined;
  });
  if (!isVerified) return false;
  return activate(spec, { name: spec.name, sources: urlsOf(spec) });
}

function showDownloadFailure(
  error: unknown,
  waysOut: Pick<ErrorDialog, "action" | "retryOnModelScope"> = {},
): void {
  showDialog({ type: "error", title: t.cannotDownload, error, ...waysOut });
}
