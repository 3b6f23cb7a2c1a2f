// What a tab does when another asks it to make way.
import { activeAssistantId, existingAssistantId } from "../../storage/assistant-settings.js";
import { untilReleased } from "../../storage/locks.js";
import { notify } from "../../ui/index.js";
import { describeSetup } from "../description.js";
import { load, unmergeLastAdapter } from "../loader.js";
import { backend, setBackend } from "../memory.js";
import { python } from "../python.js";
import { setupKey } from "../setup.js";
import { engine, loaded } from "../state.js";
import { isTuningHere } from "../tuning-lock.js";
import { requestChannel, type SwitchRequest, type TabRequest } from "./negotiation.js";
import { announce, otherTabs, TAB_ID, thisTab } from "./roster.js";
import { t } from "./strings.js";

export function listenToOtherTabs(): void {
  requestChannel.onmessage = ({ data: request }: MessageEvent<TabRequest>) => {
    if (request.type === "switch") void follow(request);
    else if (request.tabs.includes(TAB_ID)) void unmerge();
  };
}

async function unmerge(): Promise<void> {
  const canUnmerge = engine.peek() && !isTuningHere.peek();
  // After a failure this tab is as it was, and the other one asks its user.
  if (canUnmerge) await unmergeLastAdapter().catch(() => undefined);
  await announce(thisTab()); // The other tab waits for a new record, even if it says the same.
}

async function follow({ from, lockName, setup }: SwitchRequest): Promise<void> {
  // A tab that is still opening, or whose load has failed, has nothing to give up.
  const before = thisTab();
  if (!before) return;
  const own = before.isReady ? loaded.peek()!.setup : before.setup;
  let hasSwitched = false;

  async function nextSetup(signal: AbortSignal) {
    const client = await python();
    client.interruptGenerate();
    await client.unload();
    await announce(undefined);
    await untilReleased(lockName, signal);
    const asker = (await otherTabs()).find(({ id, isReady }) => id === from && isReady);
    signal.throwIfAborted();
    if (!asker || setupKey(asker.setup) !== setupKey(setup)) return own;
    hasSwitched = true;
    activeAssistantId.value = existingAssistantId(asker.assistant);
    if (asker.backend !== backend) await setBackend(asker.backend);
    return setup;
  }

  const isLoaded = await load(nextSetup, { mayAsk: false });
  if (isLoaded && hasSwitched) notify(t.switched(describeSetup(setup)), { sticky: true });
}
