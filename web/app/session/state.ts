// What the rest of the page may know about the engine.
import { signal } from "@preact/signals";
import type { Engine, EngineInfo, FileInfo, LoadedLora, Progress } from "rwkv-web";
import type { Setup } from "./setup.js";

export interface Status {
  phase: "starting" | "loading" | "ready" | "failed";
  progress?: Progress;
  /** With `ready`, a load failed and the model before it is still there. */
  error?: Error;
  /** What is being loaded or has failed, and its model's header once that has been read. */
  setup?: Setup;
  file?: FileInfo;
  /** The one that it failed for. */
  assistant?: string;
}

/** The engine while it has a model that is ready to answer. */
export const engine = signal<Engine | undefined>(undefined);
export const info = signal<EngineInfo | undefined>(undefined);
export const status = signal<Status>({ phase: "starting" });
/** What each request starts from, where the setup's state is not the one that the engine has. */
export const requestState = signal<Uint8Array>();
/** The setup's last adapter, where that goes with each request and is not merged. */
export const requestLora = signal<LoadedLora>();
/** The last setup that loaded, and for whom. `engine` says whether it is still there. */
export const loaded = signal<{ setup: Setup; file?: FileInfo; assistant: string }>();
