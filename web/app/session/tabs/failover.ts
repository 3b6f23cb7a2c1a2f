// What the page shows while its model is loaded again, after the tab that held it has gone.
import { notify } from "../../ui/index.js";
import { refreshInfo, reportFailure } from "../outcome.js";
import { failover } from "../python.js";
import { sourcesOf } from "../setup.js";
import { loaded, requestLora } from "../state.js";
import { t } from "./strings.js";

export function watchFailovers(): void {
  failover.subscribe((done) => {
    if (done) void showFailover(done);
  });
}

async function showFailover(done: Promise<void>): Promise<void> {
  const dismiss = notify(t.failingOver, { sticky: true });
  try {
    // The load's own error says what may help, such as a smaller model.
    await done.catch((error: Error) => Promise.reject(error.cause));
    await checkRequestLora();
    refreshInfo();
  } catch (error) {
    reportFailure(error);
  } finally {
    dismiss();
  }
}

/** Throws if the requests' LoRA has been deleted. The engine then came back without it. */
async function checkRequestLora(): Promise<void> {
  const adapter = loaded.peek()?.setup.lora?.at(-1);
  if (adapter && requestLora.peek()) await sourcesOf(adapter.part);
}
