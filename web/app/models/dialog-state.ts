// Which dialog about models is open. There is at most one, whichever view it was opened from.
import { signal } from "@preact/signals";
import type { FileInfo } from "rwkv-web";
import type { Item, ItemSpec, ModelLocation } from "../../downloads/index.js";
import type { Adapter, Part, Setup } from "../session/setup.js";
import { t } from "./strings.js";

/** Files that the user has picked or looked up, and has not yet agreed to download or load. */
export interface Candidate {
  spec: ItemSpec;
  /** The files themselves, if they are on this device. */
  picked?: readonly File[];
  /** What a model's header says, if it could be read. */
  header?: FileInfo;
}

export interface ErrorDialog {
  type: "error";
  title: string;
  error: unknown;
  action?: { label: string; run: () => unknown };
  /** Tries again once ModelScope is the hub. Set only if that may help. */
  retryOnModelScope?: () => unknown;
}

export type DialogState =
  | { type: "waiting"; name: string; cancel: AbortController }
  | { type: "review"; candidate: Candidate }
  // A repository's checkpoints. `gone` is a file that was asked for and is no longer among them.
  | { type: "choices"; repo: string; choices: ItemSpec[]; gone?: string }
  // The model that a `?model=` link offers.
  | { type: "link"; text: string; location: ModelLocation }
  | { type: "alpha"; adapter: Adapter }
  | { type: "model-alpha"; setup: Setup }
  // Which program wrote a file that does not show whether its matrices are transposed.
  | { type: "layout"; part: Part; retry: () => unknown }
  | { type: "strength"; adapter: Adapter }
  | { type: "rename"; item: Item }
  | { type: "delete"; item: Item }
  | ErrorDialog;

export const dialog = signal<DialogState>();

export function showDialog(state: DialogState): void {
  dialog.value = state;
}

export function showOpenFailure(error: unknown): void {
  showDialog({ type: "error", title: t.cannotOpen, error });
}

export function closeDialog(): void {
  const open = dialog.peek();
  if (open?.type === "waiting") open.cancel.abort();
  dialog.value = undefined;
}

/** Shows a progress dialog, which can be cancelled, while `work` finds out which dialog is next. */
export async function withWaitingDialog(
  name: string,
  work: (signal: AbortSignal) => Promise<DialogState | undefined>,
): Promise<void> {
  closeDialog();
  const cancel = new AbortController();
  showDialog({ type: "waiting", name, cancel });
  try {
    const next = await work(cancel.signal);
    if (!cancel.signal.aborted) dialog.value = next;
  } catch (error) {
    if (!cancel.signal.aborted) showOpenFailure(error);
  }
}
