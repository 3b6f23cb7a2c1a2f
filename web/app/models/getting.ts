// From an address, a catalogue entry or picked files to something in use.
import { signal } from "@preact/signals";
import type { Sources } from "rwkv-web";
import {
  type CatalogueEntry,
  commitUpdates,
  COMPANION_NAME,
  describeUrl,
  download,
  entryLocation,
  hasReason,
  hasSameFiles,
  hubItemId,
  HUGGING_FACE_NAME,
  type Item,
  type ItemSpec,
  type Kind,
  lookUpFiles,
  type LookupResult,
  type ModelLocation,
  parseLocation,
  planDownload,
  publicLink,
  removeItem,
  storedFiles,
  totalBytes,
  updateItem,
  verifyOnServer,
  WEIGHTS_NAME,
} from "../../downloads/index.js";
import { chosenHubs, findItem, hub } from "../library/index.js";
import { hasCode } from "../session/loading.js";
import { proposeQuant } from "../session/memory.js";
import { python } from "../session/python.js";
import { loaded } from "../session/state.js";
import { notify } from "../ui/index.js";
import { isOnOtherHub, modelScopeMayHelp, moveDownload, switchToModelScope } from "./other-hub.js";
import { type Candidate, closePrompt, type Prompt, prompt } from "./prompt.js";
import { t } from "./strings.js";
import { needsLayout } from "../session/layouts.js";
import { putToUse, runPicked } from "./using.js";

/** A file this small is fetched whole to be described, where its server has no ranges. */
const SMALL_BYTES = 4 << 20;

/** The factors that a PiSSA adapter started from, which its trainer writes beside it. */
const PISSA_FILE = "init_pissa.pth";

/** The ids of catalogue entries that the hub is being asked about. */
export const asking = signal<readonly string[]>([]);

/** Shows a dialog that can be cancelled while `work` finds out what comes next. */
async function whileReading(
  name: string,
  work: (signal: AbortSignal) => Promise<Prompt | undefined>,
) {
  closePrompt();
  const cancel = new AbortController();
  prompt.value = { type: "reading", name, cancel };
  const next = await work(cancel.signal).catch((error: unknown): Prompt => ({
    type: "problem",
    title: t.cannotOpen,
    error,
  }));
  if (!cancel.signal.aborted) prompt.value = next;
}

/** Reads the header. The engine refuses an adapter or a state as a model, and says which it is. */
async function identify(described: ItemSpec, sources: Sources, signal?: AbortSignal) {
  try {
    return { described, file: await (await python()).inspect(sources, { signal }) };
  } catch (error) {
    if (needsLayout(error)) return { described: { ...described, kind: "model" as const } };
    if (!hasCode(error, "is-adapter", "is-state")) throw error;
    const kind: Kind = error.code === "is-state" ? "state" : "adapter";
    return { described: { ...described, kind } };
  }
}

async function reviewOf(described: ItemSpec, ranges: boolean, signal: AbortSignal) {
  const stored = findItem(described.id);
  const small = described.files.every((file) => (file.bytes ?? Infinity) < SMALL_BYTES);
  let candidate: Candidate = { described };
  // An adapter may have been stored with its second file.
  const alike = stored && { ...stored, files: stored.files.slice(0, described.files.length) };
  if (stored?.complete && hasSameFiles(alike!, described)) {
    candidate = await identify(stored, await storedFiles(stored.id, stored.name), signal);
  } else if (ranges || small) {
    candidate = await identify(described, urlsOf(described), signal);
    if (candidate.described.kind === "adapter") {
      candidate = { described: await withPissaFile(candidate.described, signal) };
    }
  }
  // An update is offered with the quantisation that the stored version was last used with.
  const quant = candidate.described.quant ?? stored?.quant;
  candidate = { ...candidate, described: { ...candidate.described, quant } };
  return { type: "review", candidate } as const;
}

/** A stored copy has no folder for the engine to look in, so the second file is stored with it. */
async function withPissaFile(described: ItemSpec, signal: AbortSignal): Promise<ItemSpec> {
  const [only, ...more] = described.files;
  if (!only || more.length || only.name.toLowerCase() === PISSA_FILE) return described;
  const url = new URL(PISSA_FILE, only.url).href;
  const beside = await describeUrl(url, undefined, signal).catch(() => undefined);
  return beside ? { ...described, files: [only, beside] } : described;
}

const urlsOf = ({ files }: ItemSpec) => files.map((file) => file.url!);

export function review(described: ItemSpec): Promise<void> {
  return whileReading(described.name, (signal) => reviewOf(described, true, signal));
}

export function lookUp(text: string, place?: ModelLocation): Promise<void> {
  return whileReading(text, async (signal) => {
    const at = place ?? parseLocation(text, chosenHubs());
    let found: LookupResult;
    try {
      found = await lookUpFiles(at, signal);
    } catch (error) {
      if ("url" in at || !modelScopeMayHelp(error, at.hub, at.repo)) throw error;
      const viaModelScope = () => lookUp(text, { ...at, hub: hub.value });
      return { type: "problem", title: t.cannotOpen, error, viaModelScope };
    }
    return "spec" in found
      ? reviewOf(found.spec, found.hasRanges, signal)
      : { type: "choices", ...found };
  });
}

/** What the user has chosen for a stored item, which choosing its files again must not undo. */
function choicesFor(id: string): Partial<ItemSpec> {
  const stored = findItem(id);
  if (!stored) return {};
  return {
    name: stored.name,
    quant: stored.quant,
    vocabulary: stored.vocabulary,
    alpha: stored.alpha,
  };
}

/** With a `kind`, the user has said what the files are, and they are used without a question. */
export async function openPicked(picked: readonly File[], kind?: Kind, folder?: string) {
  const weight = (file: File) => (file.name.toLowerCase() === PISSA_FILE ? 0 : file.size);
  const largest = picked.toSorted((a, b) => weight(b) - weight(a))[0];
  if (!largest) return;
  const id = `file:${picked.map((f) => `${f.name}/${f.size}/${f.lastModified}`).join(" ")}`;
  const described: ItemSpec = {
    id,
    kind: kind ?? "model",
    name: folder && HUGGING_FACE_NAME.test(largest.name) ? folder : largest.name,
    files: picked.map(({ name, size }) => ({ name, bytes: size })),
    ...choicesFor(id),
  };
  if (kind) {
    const found = kind !== "vocabulary" && (await identify(described, picked).catch(() => null));
    if (!found || !found.file) {
      return void runPicked({ ...described, ...findItem(described.id), kind }, picked, true);
    }
    const action = { label: t.openAsModel, run: () => openPicked(picked, undefined, folder) };
    const error = t.isWholeModel(described.name, t.kinds[kind]);
    return void (prompt.value = { type: "problem", title: t.cannotOpen, error, action });
  }
  return whileReading(largest.name, async (signal) => {
    const { name } = largest;
    const isVocabulary =
      COMPANION_NAME.test(name) && !WEIGHTS_NAME.test(name) && !/config/i.test(name);
    const identified = isVocabulary
      ? { described: { ...described, kind: "vocabulary" as const } }
      : await identify(described, picked, signal);
    return { type: "review", candidate: { ...identified, picked } };
  });
}

/** Reads the files from their server, once any hashes that a hub gives for them are checked. */
export async function runUnstored(described: ItemSpec): Promise<boolean> {
  let isChecked = false;
  await whileReading(described.name, async (signal) => {
    await verifyOnServer(described.files, undefined, signal);
    isChecked = true;
    return undefined;
  });
  if (!isChecked) return false;
  return putToUse(described, { name: described.name, sources: urlsOf(described) });
}

/** One click: ask the hub for the file's commit and hash, download it, and load it. */
export async function getEntry(entry: CatalogueEntry, base = hub.value): Promise<void> {
  const id = hubItemId(entry);
  const known = findItem(id);
  if (known) return resume(known);
  asking.value = [...asking.value, id];
  const found = await lookUpFiles(entryLocation(entry, base)).catch((error: unknown) => {
    const action = { label: t.retry, run: () => getEntry(entry, base) };
    const viaModelScope = modelScopeMayHelp(error, base, entry.repo)
      ? () => getEntry(entry)
      : undefined;
    prompt.value = { type: "problem", title: t.cannotDownload, error, action, viaModelScope };
  });
  asking.value = asking.value.filter((other) => other !== id);
  if (found && "spec" in found) await downloadAndUse(found.spec);
  else if (found) prompt.value = { type: "choices", ...found };
}

export function finishOnModelScope(item: Item): Promise<void> {
  switchToModelScope();
  return resume(item);
}

/** On the hub that is set now. */
export async function resume(item: Item): Promise<void> {
  if (!isOnOtherHub(item)) return downloadAndUse(item);
  await moveDownload(item).then(downloadAndUse, (error: unknown) => {
    prompt.value = { type: "problem", title: t.cannotDownload, error };
  });
}

export async function downloadAndUse(wanted: ItemSpec): Promise<void> {
  const described = await planDownload(wanted).catch(() => wanted);
  const { id, name } = described;
  const wasStored = findItem(id)?.complete;
  const modelBefore = loaded.value?.setup.model?.name;
  // Asks the browser not to evict the library. It may ask the user, so only after a click.
  if (!wasStored && totalBytes(described) > SMALL_BYTES) void navigator.storage?.persist?.();
  try {
    if (!(await download(described))) return;
  } catch (error) {
    // An item in the library shows its own failure.
    if (findItem(id)) return;
    const unstored = hasReason(error, "storage-full", "storage-refused");
    const action = unstored
      ? { label: t.runUnstored, run: () => runUnstored(described) }
      : undefined;
    prompt.value = { type: "problem", title: t.cannotDownload, error, action };
    return;
  }

  const settled = await settle({ ...findItem(id)!, quant: described.quant });
  if (!settled) return;
  if (settled.replaces) await commitUpdates([id]);
  // An update has taken over the old item's name and vocabulary.
  const item = { ...findItem(settled.replaces ?? id)!, quant: settled.quant };
  if (loaded.value?.setup.model?.name !== modelBefore) {
    // The user has chosen another model meanwhile.
    notify(t.downloaded(name), { action: { label: t.use, run: () => putToUse(item) } });
  } else if ((await putToUse(item)) && item.kind === "model" && !wasStored) {
    notify(t.ready(name));
  }
}

/** Learns what has arrived, and how it fits. What is no model and has no hash is not kept. */
async function settle(item: Item): Promise<ItemSpec | undefined> {
  // An update with no hash may be a half-uploaded file, which must not replace a whole one.
  const isUnchecked = item.replaces && !item.files.some((file) => file.sha256);
  if (item.kind !== "model" || (item.quant && !isUnchecked)) return item;
  try {
    const { described, file } = await identify(item, await storedFiles(item.id, item.name));
    await updateItem(item.id, { kind: described.kind });
    return { ...described, quant: item.quant ?? (file && proposeQuant(file.memory)) };
  } catch (error) {
    const vouchedFor = item.files.some((file) => file.sha256 || !file.url);
    if (hasCode(error, "file") && !vouchedFor) await removeItem(item).catch(() => undefined);
    prompt.value = { type: "problem", title: t.cannotOpen, error };
  }
}

/** A `?model=` link is only ever an offer. It is taken out of the address, to be made once. */
export function offerLinkedModel(): void {
  const address = new URL(location.href);
  const text = address.searchParams.get("model");
  if (!text) return;
  address.searchParams.delete("model");
  history.replaceState(history.state, "", address);
  try {
    prompt.value = { type: "link", text, place: parseLocation(text, chosenHubs()) };
  } catch (error) {
    prompt.value = { type: "problem", title: t.cannotOpen, error };
  }
}

export async function copyShareLink(link: string): Promise<void> {
  const address = new URL(location.pathname, location.href);
  address.searchParams.set("model", publicLink(link));
  await navigator.clipboard.writeText(address.href).then(
    () => notify(t.linkCopied),
    () => notify(address.href, { sticky: true }),
  );
}
