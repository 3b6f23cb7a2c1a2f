// The engine's life cycle: starting Python, loading a model, and recovering from failures.
import { type Engine, type LoadOptions, startEngine } from "rwkv-web";
import { engine, info, status } from "./state.js";

export { engine, info, site, status, type Status } from "./state.js";

let started: Promise<Engine> | undefined;

/** The started Python client, with or without a model. */
export function python(): Promise<Engine> {
  return (started ??= startEngine({
    onProgress: (progress) => (status.value = { phase: "starting", progress }),
  }));
}

export function startSession(): void {
  const backend = new URLSearchParams(location.search).get("backend") ?? undefined;
  python()
    .then(async (client) => {
      status.value = { phase: "loading" };
      info.value = await client.load({ backend } as LoadOptions);
      document.documentElement.dataset.backend = info.value.backend;
      engine.value = client;
      status.value = { phase: "ready" };
    })
    .catch(reportFailure);
}

/** Tells the session of a failure that took the model away, so that it can offer a way back. */
export function reportFailure(error: unknown): void {
  engine.value = undefined;
  status.value = { phase: "failed", error: error as Error };
}
