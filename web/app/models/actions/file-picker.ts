// Model files from the file picker or a drop.
import { type Kind, WEIGHTS_NAME } from "../../../downloads/index.js";
import { openFiles, pickFilesFor, type Receiver } from "../../files/receivers.js";
import { MAX_MODEL_FILES } from "../../files/sorting.js";
import { type GivenFiles, pickFolder } from "../../ui/folders.js";
import { showOpenFailure } from "../dialog-state.js";
import { t } from "../strings.js";
import { openPicked } from "./open.js";

/** What Hugging Face's libraries call a model's or an adapter's weights, or a shard of them. */
const STANDARD_WEIGHTS_NAME = /^(adapter_)?model(-\d+-of-\d+)?\.safetensors$/i;

export const MODEL_FILES: Receiver = { kinds: ["weights", "vocabulary"], open: openModelFiles };
/** Where only a model can be meant, a file of no known kind is opened too. The engine names its fault. */
export const POSSIBLE_MODEL_FILES: Receiver = {
  ...MODEL_FILES,
  kinds: [...MODEL_FILES.kinds, "other"],
};

/** Opens the picker for files of this kind, or for whatever they turn out to be. */
export function chooseFiles(kind?: Kind): Promise<void> {
  const isOneFile = kind === "state" || kind === "vocabulary";
  return pickFilesFor({
    ...POSSIBLE_MODEL_FILES,
    open: ({ files }) => openModelFiles({ files: isOneFile ? files.slice(0, 1) : files }, kind),
  });
}

export async function chooseFolder(): Promise<void> {
  await openFiles(await pickFolder(), POSSIBLE_MODEL_FILES);
}

/** Opens those of the files that belong to the model. See `openPicked` for `kind`. */
async function openModelFiles({ files: all, folder }: GivenFiles, kind?: Kind) {
  const files = withoutOtherWeights(all);
  if (files.length === 0) showOpenFailure(t.emptyFolder);
  else if (files.length > MAX_MODEL_FILES) showOpenFailure(t.tooManyFiles(MAX_MODEL_FILES));
  else await openPicked(files, kind, folder);
}

/** A Hugging Face folder often holds the model in a second format, and a trainer's files too. */
function withoutOtherWeights(files: readonly File[]): readonly File[] {
  if (!files.some(({ name }) => STANDARD_WEIGHTS_NAME.test(name))) return files;
  return files.filter(({ name }) => STANDARD_WEIGHTS_NAME.test(name) || !WEIGHTS_NAME.test(name));
}
