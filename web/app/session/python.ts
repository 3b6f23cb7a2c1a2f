// The one Python worker of the page.
import { type Engine, startEngine } from "rwkv-web";
import { status } from "./state.js";

let started: Promise<Engine> | undefined;

/** The started client, with or without a model. After a crash it is a new one. */
export function python(): Promise<Engine> {
  if (started) return started;
  started = startEngine({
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
