// This tab's downloads and copies. A Web Lock lets one tab at a time write an item.
import { signal } from "@preact/signals";
import { bytesOf, type Described, type Item, sameFiles } from "./item.js";
import { Problem, storageProblem } from "./problem.js";
import {
  addItem,
  deleteItem,
  findItem,
  items,
  lockName,
  refresh,
  space,
  storedBytes,
  updateItem,
} from "./store.js";
import type { Order, Report } from "./worker.js";

export const WORKER = new URL("download-worker.js", import.meta.url);
const SPEED_WINDOW_MILLISECONDS = 8000;

export interface Download {
  /** `waiting` is for the lock, which another tab holds. */
  phase: "waiting" | "running" | "paused" | "failed";
  done?: number;
  bytesPerSecond?: number;
  /** A busy server has asked for this wait, after which the download goes on. */
  waitSeconds?: number;
  problem?: Problem;
}

/** By item. An incomplete item that is not listed was left by an earlier visit, or is another tab's. */
export const downloads = signal<ReadonlyMap<string, Download>>(new Map());
const running = new Map<string, { pause: AbortController; ended: Promise<boolean> }>();

function show(id: string, download?: Download): void {
  const next = new Map(downloads.peek());
  if (download) next.set(id, download);
  else next.delete(id);
  downloads.value = next;
}

/**
 * Brings files into the library, from their URLs or from `picked`, or goes on doing so.
 * Gives true once they are all there, and false if paused. Fails with a `Problem`.
 */
export function download(described: Described, picked?: readonly Blob[]): Promise<boolean> {
  const { id } = described;
  if (!running.has(id)) {
    const pause = new AbortController();
    const ended = run(described, picked, pause.signal).finally(() => running.delete(id));
    running.set(id, { pause, ended });
  }
  return running.get(id)!.ended;
}

/** What to download to have these files: they go beside a stored item that has others. */
export async function upToDate(wanted: Described): Promise<Described> {
  const known = findItem(wanted.id);
  if (!known || sameFiles(known, wanted)) return wanted;
  if (known.complete) return upToDate({ ...wanted, id: `${wanted.id} next`, replaces: wanted.id });
  await remove(known);
  return wanted;
}

export async function pause(id: string): Promise<void> {
  const job = running.get(id);
  job?.pause.abort();
  await job?.ended.catch(() => undefined);
}

export async function remove(item: Item): Promise<void> {
  await pause(item.id);
  if (findItem(item.id)) await deleteItem(item);
  show(item.id);
}

/** Whether some tab is writing this item. */
export async function isBeingWritten(id: string): Promise<boolean> {
  const { held = [] } = await navigator.locks.query();
  return held.some((lock) => lock.name === lockName(id));
}

/** Reads the library, and drops half-made copies of picked files, which nothing can finish. */
export async function openLibrary(): Promise<void> {
  await refresh();
  const abandoned = items.value.filter((item) => !item.complete && !item.files[0]?.url);
  await Promise.allSettled(abandoned.map(deleteItem));
}

async function run(described: Described, picked: readonly Blob[] | undefined, signal: AbortSignal) {
  const { id } = described;
  try {
    show(id, { phase: (await isBeingWritten(id)) ? "waiting" : "running" });
    const complete = await navigator.locks.request(lockName(id), { signal }, async () => {
      const item = await addItem(described);
      return item.complete || write(item, picked, signal);
    });
    show(id, complete || picked ? undefined : { phase: "paused" });
    return complete;
  } catch (error) {
    const problem = storageProblem(error);
    const ended: Download = signal.aborted ? { phase: "paused" } : { phase: "failed", problem };
    show(id, picked ? undefined : ended);
    if (signal.aborted) return false;
    throw problem;
  } finally {
    await refresh();
    const item = findItem(id);
    if (picked && item && !item.complete) await deleteItem(item).catch(() => undefined);
  }
}

async function write(item: Item, picked: readonly Blob[] | undefined, signal: AbortSignal) {
  const lacking = bytesOf(item) - (await storedBytes(item));
  const room = space.value;
  if (room && !room.orMore && lacking > room.free) throw new Problem("full");
  signal.throwIfAborted();
  show(item.id, { phase: "running" });

  const worker = new Worker(WORKER, { type: "module", name: "rwkv-web download" });
  const order = (message: Order) => worker.postMessage(message);
  const speed = speedometer();
  try {
    return await new Promise<boolean>((resolve, reject) => {
      worker.onerror = () => reject(new Problem("network", location.host));
      worker.onmessage = ({ data }: MessageEvent<Report>) => {
        switch (data.type) {
          case "progress":
            return show(item.id, { phase: "running", ...speed(data.done) });
          case "busy":
            return show(item.id, { phase: "running", done: data.done, waitSeconds: data.seconds });
          case "described":
            return updateItem(item.id, { files: data.files }).catch(reject);
          case "complete": {
            const recorded = updateItem(item.id, { files: data.files, complete: true });
            return resolve(recorded.then(() => true));
          }
          case "paused":
            return resolve(false);
          case "failed":
            return reject(new Problem(data.kind, data.subject));
        }
      };
      signal.addEventListener("abort", () => order("pause"));
      order({ item, picked });
    });
  } finally {
    worker.terminate();
  }
}

/** The average over the last few seconds. */
function speedometer() {
  let samples: { time: number; done: number }[] = [];
  return (done: number) => {
    const time = performance.now();
    samples = samples.filter((s) => s.done <= done && time - s.time < SPEED_WINDOW_MILLISECONDS);
    const [first] = samples;
    samples.push({ time, done });
    if (!first || first.done === done) return { done };
    return { done, bytesPerSecond: (1000 * (done - first.done)) / Math.max(1, time - first.time) };
  };
}
