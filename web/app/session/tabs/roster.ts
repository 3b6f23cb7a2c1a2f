// What each of this site's tabs has loaded. A tab holds a Web Lock whose name is its record, so the
// list needs no answer from a busy tab, and never has one that has closed or crashed.
import type { FileInfo } from "rwkv-web";
import type { Layout } from "../../../downloads/index.js";
import { newId } from "../../storage/ids.js";
import { heldLockNames, holdLock, untilReleased } from "../../storage/locks.js";
import { SITE } from "../../storage/preference.js";
import type { Backend } from "../memory.js";
import { partsOf, type Setup } from "../setup.js";

/** The weights that an engine has. Tabs with the same ones share a copy. */
export interface Weights {
  /** Stands for the model's files, its quantisation and its vocabulary. */
  base: string;
  backend: Backend;
  /** The `adaptersKey` of the adapters that are merged into it. */
  merged: string;
}

export interface TabRecord extends Weights {
  /** What `merged` would be if the tab sent its last adapter with each request, if it could. */
  mergedWithoutLast?: string;
  /** As it can be stored. */
  setup: Setup;
  assistant: string;
  file?: FileInfo;
  layout?: Layout;
  isReady: boolean;
}

export interface OtherTab extends TabRecord {
  id: string;
  lockName: string;
}

/** Changes with the records' shape, since an older release may be open in another tab. */
const VERSION = 1;
const PREFIX = `rwkv-web.tab ${VERSION} ${SITE} `;

export const TAB_ID = newId();

let ownRecord: TabRecord | undefined;
let releaseLock: (() => void) | undefined;
let lastUpdate = Promise.resolve();

// A page that holds a lock is not kept in the back-forward cache, and a frozen one answers nobody.
addEventListener("pagehide", () => releaseLock?.());
document.addEventListener("freeze", () => releaseLock?.());
addEventListener("pageshow", () => void announce(ownRecord));
document.addEventListener("resume", () => void announce(ownRecord));

export function thisTab(): TabRecord | undefined {
  return ownRecord;
}

/** Replaces this tab's record. Without one, the tab has no model. */
export function announce(record: TabRecord | undefined): Promise<void> {
  ownRecord = record;
  lastUpdate = lastUpdate.then(async () => {
    const releaseEarlier = releaseLock;
    // `update` makes the name a new one, since other tabs may be waiting for the last one's release.
    const name = PREFIX + JSON.stringify({ ...record, id: TAB_ID, update: newId() });
    releaseLock = record && (await holdLock(name));
    releaseEarlier?.();
  });
  return lastUpdate;
}

export async function otherTabs(): Promise<OtherTab[]> {
  const names = await heldLockNames();
  return names
    .filter((name) => name.startsWith(PREFIX))
    .map((lockName): OtherTab => ({ ...JSON.parse(lockName.slice(PREFIX.length)), lockName }))
    .filter(({ id }) => id !== TAB_ID);
}

/** Whether another tab has the library's item with this id in its setup. */
export async function isUsedByOtherTab(id: string): Promise<boolean> {
  const tabs = await otherTabs();
  return tabs.some(({ setup }) => partsOf(setup).some((part) => part.id === id));
}

/** Resolves once each of these tabs has replaced its record or gone, or the signal has aborted. */
export async function untilChanged(tabs: readonly OtherTab[], signal: AbortSignal): Promise<void> {
  await Promise.all(tabs.map(({ lockName }) => untilReleased(lockName, signal)));
}
