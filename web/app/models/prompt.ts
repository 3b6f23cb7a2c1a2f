// The one dialog that is open about models, whichever view it was asked for from.
import { signal } from "@preact/signals";
import type { FileInfo } from "rwkv-web";
import { type Item, type ItemSpec, type ModelLocation } from "../../downloads/index.js";
import type { Adapter, Part, Setup } from "../session/setup.js";

/** Files that the user has pointed at, and has not yet agreed to. */
export interface Candidate {
  described: ItemSpec;
  picked?: readonly File[];
  file?: FileInfo;
}

export type Prompt =
  | { type: "reading"; name: string; cancel: AbortController }
  | { type: "review"; candidate: Candidate }
  | { type: "choices"; repo: string; choices: ItemSpec[]; gone?: string }
  | { type: "link"; text: string; place: ModelLocation }
  | { type: "alpha"; adapter: Adapter }
  | { type: "model-alpha"; setup: Setup }
  | { type: "layout"; part: Part; retry: () => unknown }
  | { type: "strength"; adapter: Adapter }
  | { type: "delete" | "rename"; item: Item }
  | {
      type: "problem";
      title: string;
      error: unknown;
      action?: Action;
      viaModelScope?: () => unknown;
    };

interface Action {
  label: string;
  run(): unknown;
}

export const prompt = signal<Prompt | undefined>(undefined);

export function closePrompt(): void {
  const open = prompt.peek();
  if (open?.type === "reading") open.cancel.abort();
  prompt.value = undefined;
}
