// Where dropped and picked files go. The button or the view that they were given to takes the kinds
// that it can use. The rest go to the feature for their kind, whichever view is open.
import { useLayoutEffect } from "preact/hooks";
import { pickFiles } from "../ui/files.js";
import type { GivenFiles } from "../ui/folders.js";
import { notify } from "../ui/toasts.js";
import type { FileKind } from "./kinds.js";
import { sortFiles } from "./sorting.js";
import { t } from "./strings.js";

/** A feature that opens some kinds of file. */
export interface Receiver {
  kinds: readonly FileKind[];
  open: (given: GivenFiles) => unknown;
}

let pageReceivers: readonly Receiver[] = [];
let viewReceiver: Receiver | undefined;

/** Names the features that take what no button or view does. The shell calls this once. */
export function setPageReceivers(receivers: readonly Receiver[]): void {
  pageReceivers = receivers;
}

/** Gives a view the first choice of dropped files, for as long as it is shown. */
export function useDroppedFiles(receiver: Receiver): void {
  useLayoutEffect(() => {
    viewReceiver = receiver;
    return () => {
      if (viewReceiver === receiver) viewReceiver = undefined;
    };
  }, [receiver]);
}

/** Opens the file picker for a button. `accept` is as for a file input. */
export async function pickFilesFor(receiver: Receiver, accept = ""): Promise<void> {
  await openFiles({ files: await pickFiles(accept) }, receiver);
}

/** Hands each file to the first receiver that takes its kind, starting with `first`. */
export async function openFiles(given: GivenFiles, first = viewReceiver): Promise<void> {
  const receivers = first ? [first, ...pageReceivers] : pageReceivers;
  const openerOf = (kind: FileKind) =>
    receivers.find(({ kinds }) => kinds.includes(kind))?.open ?? reportNotOpened;
  const { folder } = given;

  const kinds = await sortFiles(given);
  const groups = Map.groupBy(kinds.keys(), (file) => openerOf(kinds.get(file)!));
  const isEmptyFolder = kinds.size === 0 && folder !== undefined;
  if (isEmptyFolder) groups.set(openerOf("other"), []);
  // The view goes first, since an import leaves it. A model goes last, since it opens a dialog.
  for (const open of new Set([reportNotOpened, ...receivers.map(({ open }) => open)])) {
    const files = groups.get(open);
    if (files) await open({ files, folder });
  }
}

function reportNotOpened({ files, folder }: GivenFiles): void {
  let names = folder ?? files[0]!.name;
  if (folder === undefined && files.length > 1) names = t.andOthers(names, files.length - 1);
  notify(t.notOpened(names), { kind: "error" });
}
