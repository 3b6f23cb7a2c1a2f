// Which tab is tuning. A site has one run at a time, and its tab holds a lock for as long as it lasts.
import { signal } from "@preact/signals";
import { strings } from "../i18n/index.js";
import { isLockHeld, withLockIfFree } from "../storage/locks.js";
import { SITE } from "../storage/preference.js";
import { ask } from "../ui/index.js";

const NAME = `rwkv-web.tuning ${SITE}`;
/** A tab that crashes tells nobody, so the others look at its lock this often. */
const POLL_MILLISECONDS = 1000;

const t = strings({
  en: {
    title: "Stop tuning?",
    text: "This change stops the tuning run. Its progress is saved, and it can go on once the model that it began from is back in use.",
    stop: "Stop the run",
  },
  zh: {
    title: "停止微调？",
    text: "这项更改会停止正在进行的微调。进度会被保存，换回它开始时的模型后即可继续。",
    stop: "停止训练",
  },
});

export const isTuningHere = signal(false);
export const isTuningElsewhere = signal(false);

/** Carries an empty message whenever a tab has taken or released the lock. */
const tabChannel = new BroadcastChannel(NAME);
/** Whether the user has agreed to stop this tab's run. One change may ask several times. */
let mayStop = false;
let pollTimer: ReturnType<typeof setTimeout> | undefined;

tabChannel.onmessage = lookAtLock;
void lookAtLock();

async function lookAtLock(): Promise<void> {
  const isElsewhere = !isTuningHere.peek() && (await isLockHeld(NAME));
  isTuningElsewhere.value = isElsewhere && !isTuningHere.peek();
  clearTimeout(pollTimer);
  if (isElsewhere) pollTimer = setTimeout(lookAtLock, POLL_MILLISECONDS);
}

/** Runs `tune` as the site's one run. Does nothing if a tab is tuning already. */
export async function withTuningLock(tune: () => Promise<void>): Promise<void> {
  await withLockIfFree(NAME, async () => {
    mayStop = false;
    isTuningHere.value = true;
    tabChannel.postMessage(null);
    await tune().finally(() => (isTuningHere.value = false));
  });
  tabChannel.postMessage(null);
  await lookAtLock();
}

/** Whether this tab's model may change. If that would stop a run, the user is asked. */
export async function mayStopTuning(): Promise<boolean> {
  if (mayStop || !isTuningHere.peek()) return true;
  mayStop = (await ask({ title: t.title, text: t.text, answers: { stop: t.stop } })) === "stop";
  return mayStop;
}
