// The page's one client of the engine. It starts Python only if no other tab holds its model.
import { signal } from "@preact/signals";
import { type Engine, startEngine } from "rwkv-web";
import { status } from "./state.js";

/** The end of the latest failover, after the tab that held this one's model went away. */
export const failover = signal<Promise<void>>();

let started: Promise<Engine> | undefined;

/** The started client, with or without a model. After a crash it is a new one. */
export function python(): Promise<Engine> {
  if (started) return started;
  started = startEngine({
    shared: true,
    onFailover: (done) => (failover.value = done),
    onProgress(progress) {
      if (status.peek().phase === "starting") status.value = { ...status.peek(), progress };
    },
  });
  started.catch(() => (started = undefined));
  return started;
}

export function endPython(): void {
  started?.then((client) => client.dispose()).catch(() => undefined);
  started = undefined;
}
