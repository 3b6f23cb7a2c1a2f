// The site's run and its examples, as signals that follow the database. Every tab shows the same
// run, and none can write over a version of it that it has not seen.
import { batch, computed, signal } from "@preact/signals";
import { isTuningHere } from "../session/tuning-lock.js";
import { SITE } from "../storage/preference.js";
import { readRecords, type Records, revisionOf, type Run, writeRecords } from "./database.js";
import type { Dataset } from "./dataset.js";
import { pairRows } from "./pairs.js";

/** Whether the stored run has been read, or has been found to be unreadable. */
export const isRestored = signal(false);
/** Whether the browser refused the last write. The run then lasts only as long as the tab. */
export const storageFailed = signal(false);
/** While this tab trains, it is ahead of the database. */
export const run = signal<Run>();
export const hasRun = computed(() => run.value !== undefined);

const storedDataset = signal<Dataset>();

/** The run's examples, or those for the next run. The user's choices count until a run begins. */
export const dataset = computed<Dataset | undefined>(() => {
  const stored = storedDataset.value;
  if (stored?.kind !== "choices" || hasRun.value) return stored;
  return { kind: "choices", rows: pairRows.value };
});

/** Carries an empty message whenever a tab has written. */
const tabChannel = new BroadcastChannel(`rwkv-web.runs ${SITE}`);
/** Of the stored run, as this tab last read or wrote it. */
let knownRevision = revisionOf(undefined);
let databaseQueue: Promise<unknown> = Promise.resolve();

void enqueue(reload).then(() => (isRestored.value = true));

tabChannel.onmessage = () => enqueue(reload);

addEventListener("beforeunload", (event) => {
  if (storageFailed.peek() && run.peek()) event.preventDefault();
});

/**
 * Replaces the run and its examples or, with no run, the examples for the next one. If another tab
 * has changed the run meanwhile, this tab shows that one instead, and the result is false.
 */
export function replaceRun(next: Run | undefined, examples: Dataset | undefined): Promise<boolean> {
  const seenRevision = knownRevision;
  return enqueue(async () => {
    const records: Partial<Records> = { run: next, learning: next && examples };
    // The user's choices are read from their chats, so no copy outlasts a chat's deletion.
    if (!next) records.chosen = examples?.kind === "choices" ? { ...examples, rows: [] } : examples;
    if (!(await write(records, seenRevision))) {
      await reload({ isForced: true });
      return false;
    }
    batch(() => {
      run.value = next;
      storedDataset.value = examples;
    });
    return true;
  });
}

/** Saves a run's progress. The caller holds the tuning lock, so no other tab has a newer one. */
export async function saveRun(saved: Run): Promise<void> {
  await enqueue(() => write({ run: saved }));
}

/** Runs reads and writes one at a time, in the order that they were asked for. */
function enqueue<Result>(work: () => Promise<Result>): Promise<Result> {
  const result = databaseQueue.then(work);
  databaseQueue = result;
  return result;
}

/** As `writeRecords`. If storage fails, the change counts as made, for as long as the tab lasts. */
async function write(records: Partial<Records>, overRevision?: string): Promise<boolean> {
  try {
    if (!(await writeRecords(records, overRevision))) return false;
    knownRevision = revisionOf(records.run);
    storageFailed.value = false;
    tabChannel.postMessage(null);
  } catch {
    storageFailed.value = true;
  }
  return true;
}

async function reload({ isForced = false } = {}): Promise<void> {
  const isAheadOfDatabase = isTuningHere.peek() || (storageFailed.peek() && hasRun.peek());
  if (isAheadOfDatabase && !isForced) return;
  try {
    const shown = { run: run.peek(), dataset: storedDataset.peek() };
    const stored = await readRecords(shown);
    knownRevision = revisionOf(stored.run);
    batch(() => {
      run.value = stored.run;
      storedDataset.value = stored.dataset;
    });
  } catch {
    storageFailed.value = true;
  }
}
