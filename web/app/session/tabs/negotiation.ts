// What a tab does about the other tabs before it loads a setup: it joins one, has them make way, or
// asks the user. `requests.ts` is the other tabs' side.
import type { FileInfo } from "rwkv-web";
import { formatBytes, joinDetails } from "../../i18n/format.js";
import { newId } from "../../storage/ids.js";
import { holdLock } from "../../storage/locks.js";
import { SITE } from "../../storage/preference.js";
import { ask } from "../../ui/index.js";
import { waysToMerge } from "../adapters.js";
import { describeSetup } from "../description.js";
import { type Backend, backend, fits } from "../memory.js";
import type { Adapter, Setup } from "../setup.js";
import { isTuningElsewhere } from "../tuning-lock.js";
import { type OtherTab, otherTabs, TAB_ID, untilChanged } from "./roster.js";
import { t } from "./strings.js";
import { keyOf, tabsToUnmerge, wayToJoin } from "./weights.js";

/** Send your last adapter with each request, so that the weights suit another tab too. */
interface UnmergeRequest {
  type: "unmerge";
  tabs: string[];
}

/** Free your model. Once the lock is free, load this setup if the tab that asks has loaded it. */
export interface SwitchRequest {
  type: "switch";
  from: string;
  lockName: string;
  /** With any picked files, which may not be in the library yet. */
  setup: Setup;
}

export type TabRequest = UnmergeRequest | SwitchRequest;

export interface Agreement {
  /** The adapters to merge into the model. */
  merge: readonly Adapter[];
  /** Call this once the load has ended either way, and this tab's record says so. */
  conclude?: () => void;
}

/** A tab first finishes its replies, and then merges its other adapters again. */
const UNMERGE_MILLISECONDS = 60_000;
/** A tab that has not freed its model by then is suspended, and will follow when it wakes. */
const UNLOAD_MILLISECONDS = 5000;
/** What a further engine takes besides its weights, mostly for Python. From `bench tabs`. */
const ENGINE_BYTES = 180e6;

export const requestChannel = new BroadcastChannel(`rwkv-web.tabs ${SITE}`);

function request(message: TabRequest): void {
  requestChannel.postMessage(message);
}

/** Settles how to load a setup beside the other tabs. Gives undefined if the user cancels. */
export async function negotiate(
  setup: Setup,
  file: FileInfo | undefined,
  { mayAsk, signal }: { mayAsk: boolean; signal: AbortSignal },
): Promise<Agreement | undefined> {
  const ways = waysToMerge(setup);
  let tabs = await otherTabs();
  const unmergeable = tabsToUnmerge(setup, ways, tabs);
  if (!wayToJoin(setup, ways, tabs) && unmergeable.length > 0 && !isTuningElsewhere.peek()) {
    request({ type: "unmerge", tabs: unmergeable.map(({ id }) => id) });
    await untilChanged(unmergeable, withTimeout(signal, UNMERGE_MILLISECONDS));
    tabs = await otherTabs();
  }
  signal.throwIfAborted();
  const joining = wayToJoin(setup, ways, tabs);
  const merge = joining ?? ways[0]!;
  if (joining || tabs.length === 0 || !mayAsk) return { merge };

  const answer = await ask({
    title: t.title,
    text: explainChoice(setup, file, tabs),
    answers: { both: t.both, switch: t.switchAll },
    signal,
  });
  signal.throwIfAborted();
  if (answer === undefined) return undefined;
  return {
    merge,
    conclude: answer === "switch" ? await switchOtherTabs(setup, signal) : undefined,
  };
}

function explainChoice(setup: Setup, file: FileInfo | undefined, tabs: OtherTab[]): string {
  const backendsDiffer = tabs.some((tab) => tab.backend !== backend);
  const describe = (setup: Setup, backend: Backend) =>
    joinDetails(describeSetup(setup), backendsDiffer && t.backends[backend]);
  const theirs = new Set(tabs.map((tab) => describe(tab.setup, tab.backend)));
  const sentences = [t.inUse([...theirs].join(", "), describe(setup, backend))];
  if (file) {
    const bytes = bytesOf({ setup, file });
    const copies = new Map(tabs.map((tab) => [keyOf(tab), bytesOf(tab)]));
    const total = [...copies.values()].reduce((sum, each) => sum + each, bytes);
    sentences.push(t.memory(formatBytes(ENGINE_BYTES + bytes)));
    if (!fits(total)) sentences.push(t.tooMuch);
  }
  if (isTuningElsewhere.peek()) sentences.push(t.stopsTuning);
  return sentences.join(t.betweenSentences);
}

/** The memory that a model's weights take. The starter has no file, and takes next to none. */
function bytesOf({ setup, file }: Pick<OtherTab, "setup" | "file">): number {
  return file?.memory[setup.quant ?? "none"] ?? 0;
}

/** Has the other tabs free their models. They load again when the result is called. */
async function switchOtherTabs(setup: Setup, signal: AbortSignal): Promise<() => void> {
  const lockName = `rwkv-web.switch ${newId()}`;
  const release = await holdLock(lockName);
  const tabs = await otherTabs();
  request({ type: "switch", from: TAB_ID, lockName, setup });
  await untilChanged(tabs, withTimeout(signal, UNLOAD_MILLISECONDS));
  return release;
}

function withTimeout(signal: AbortSignal, milliseconds: number): AbortSignal {
  return AbortSignal.any([signal, AbortSignal.timeout(milliseconds)]);
}
