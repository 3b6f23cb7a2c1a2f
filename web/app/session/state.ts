// What the rest of the page may know about the engine.
import { signal } from "@preact/signals";
import type { Engine, EngineInfo, Progress } from "rwkv-web";

export interface Status {
  phase: "starting" | "loading" | "ready" | "failed";
  progress?: Progress;
  error?: Error;
}

/** The engine while it has a model that is ready to answer. */
export const engine = signal<Engine | undefined>(undefined);
export const info = signal<EngineInfo | undefined>(undefined);
export const status = signal<Status>({ phase: "starting" });
/** The publisher's choices, from `site.json`. */
export const site = signal<{ title?: string; system?: string }>({});
