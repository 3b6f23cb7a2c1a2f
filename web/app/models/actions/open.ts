// From an address or picked files to the dialog that says what they are and asks whether to go on.
import {
  describeUrl,
  hasSameFiles,
  HUGGING_FACE_NAME,
  type Item,
  type ItemSpec,
  type Kind,
  lookUpFiles,
  type LookupResult,
  type ModelLocation,
  parseLocation,
  storedFiles,
} from "../../../downloads/index.js";
import { type FileKind, kindOf } from "../../files/kinds.js";
import { chosenHubs, findItem, hub } from "../../library/index.js";
import {
  type Candidate,
  type DialogState,
  showDialog,
  withWaitingDialog,
} from "../dialog-state.js";
import { t } from "../strings.js";
import { activatePicked } from "./activate.js";
import { modelScopeMayHelp } from "./hub-fallback.js";
import { identify, urlsOf } from "./identify.js";

/** A file under this size is fetched whole for its header, if its server cannot send ranges. */
const SMALL_FILE_BYTES = 4 * 2 ** 20;
/** The factors that a PiSSA adapter started from, which its trainer writes beside it. */
const PISSA_FILE = "init_pissa.pth";

const isPissaFile = ({ name }: { name: string }) => name.toLowerCase() === PISSA_FILE;

/** Shows what a URL, a hub's link or owner/repo holds. `location` is the text, already parsed. */
export function lookUp(text: string, location?: ModelLocation): Promise<void> {
  return withWaitingDialog(text, async (signal) => {
    const where = location ?? parseLocation(text, chosenHubs());
    let found: LookupResult;
    try {
      found = await lookUpFiles(where, signal);
    } catch (error) {
      if ("url" in where || !modelScopeMayHelp(error, where.hub, where.repo)) throw error;
      const retryOnModelScope = () => lookUp(text, { ...where, hub: hub.value });
      return { type: "error", title: t.cannotOpen, error, retryOnModelScope };
    }
    if ("spec" in found) return reviewDialog(found.spec, found.hasRanges, signal);
    return { type: "choices", ...found };
  });
}

/** Shows what a stored item, or one of a repository's checkpoints, is. */
export function review(spec: ItemSpec): Promise<void> {
  return withWaitingDialog(spec.name, (signal) => reviewDialog(spec, true, signal));
}

async function reviewDialog(
  spec: ItemSpec,
  serverHasRanges: boolean,
  signal: AbortSignal,
): Promise<DialogState> {
  const stored = findItem(spec.id);
  const isSmall = spec.files.every(({ bytes }) => bytes != null && bytes < SMALL_FILE_BYTES);

  let candidate: Candidate = { spec };
  if (stored && isCurrentCopy(stored, spec)) {
    candidate = await identify(stored, await storedFiles(stored.id, stored.name), signal);
  } else if (serverHasRanges || isSmall) {
    candidate = await identify(spec, urlsOf(spec), signal);
    if (candidate.spec.kind === "adapter") {
      candidate = { spec: await withPissaFile(candidate.spec, signal) };
    }
  }
  // An update is offered with the quantisation that the stored version was last used with.
  const quant = candidate.spec.quant ?? stored?.quant;
  return { type: "review", candidate: { ...candidate, spec: { ...candidate.spec, quant } } };
}

function isCurrentCopy(stored: Item, spec: ItemSpec): boolean {
  const files = stored.files.slice(0, spec.files.length); // Without any PiSSA file that was added.
  return stored.complete && hasSameFiles({ ...stored, files }, spec);
}

/** Adds the PiSSA file beside an adapter, if there is one: a stored copy has no folder to look in. */
async function withPissaFile(spec: ItemSpec, signal: AbortSignal): Promise<ItemSpec> {
  const [adapter] = spec.files;
  if (!adapter || spec.files.length > 1 || isPissaFile(adapter)) return spec;
  const url = new URL(PISSA_FILE, adapter.url).href;
  const pissaFile = await describeUrl(url, undefined, signal).catch(() => undefined);
  return pissaFile ? { ...spec, files: [adapter, pissaFile] } : spec;
}

/**
 * Opens files from this device. With a `kind`, the user has said what they are, and they are used
 * without a dialog. `folder` is the name of the folder that they came in.
 */
export async function openPicked(picked: readonly File[], kind?: Kind, folder?: string) {
  const main = await mainFile(picked);
  if (!main) return;
  const spec = describePicked(picked, main, folder);
  if (kind) return openPickedAs({ ...spec, kind }, picked, folder);

  return withWaitingDialog(main.name, async (signal) => {
    if ((await kindOf(main)) === "vocabulary") {
      return { type: "review", candidate: { spec: { ...spec, kind: "vocabulary" }, picked } };
    }
    return { type: "review", candidate: { ...(await identify(spec, picked, signal)), picked } };
  });
}

async function openPickedAs(spec: ItemSpec, picked: readonly File[], folder?: string) {
  const { kind } = spec;
  if (kind !== "vocabulary" && (await isWholeModel(spec, picked))) {
    const error = t.isWholeModel(spec.name, t.kinds[kind]);
    const action = { label: t.openAsModel, run: () => openPicked(picked, undefined, folder) };
    showDialog({ type: "error", title: t.cannotOpen, error, action });
    return;
  }
  await activatePicked({ ...spec, ...findItem(spec.id), kind }, picked, true);
}

async function isWholeModel(spec: ItemSpec, picked: readonly File[]): Promise<boolean> {
  // Any fault in the files is reported when they are used.
  const candidate = await identify(spec, picked).catch(() => undefined);
  return candidate?.header !== undefined;
}

/**
 * The file that the others belong to: the largest weights, or else the vocabulary, or else the
 * largest of all. PiSSA's file is as large as its adapter, and is passed over.
 */
async function mainFile(picked: readonly File[]): Promise<File | undefined> {
  const largestFirst = picked.filter((file) => !isPissaFile(file)).sort((a, b) => b.size - a.size);
  const kinds = await Promise.all(largestFirst.map(kindOf));
  const largestOf = (kind: FileKind) => largestFirst[kinds.indexOf(kind)];
  return largestOf("weights") ?? largestOf("vocabulary") ?? largestFirst[0] ?? picked[0];
}

function describePicked(picked: readonly File[], main: File, folder?: string): ItemSpec {
  const identities = picked.map(
    ({ name, size, lastModified }) => `${name}/${size}/${lastModified}`,
  );
  const id = `file:${identities.join(" ")}`;
  const files = picked.map(({ name, size }) => ({ name, bytes: size }));

  const stored = findItem(id);
  if (stored) {
    // Picking the same files again keeps what the user has chosen for them.
    const { name, quant, vocabulary, alpha, layout } = stored;
    return { id, kind: "model", name, files, quant, vocabulary, alpha, layout };
  }
  // Every Hugging Face folder has a model.safetensors, so the folder's name says more.
  const name = folder && HUGGING_FACE_NAME.test(main.name) ? folder : main.name;
  return { id, kind: "model", name, files };
}
