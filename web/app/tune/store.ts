// The chosen examples and the latest run, in IndexedDB. Each site under an origin has its own.
import { type IDBPDatabase, openDB } from "idb";
import type { TuneRun, TuneSettings } from "rwkv-web";
import { SITE } from "../storage/preference.js";
import type { Dataset } from "./data.js";

const NAME = `rwkv-web-tuning ${SITE}`;
const VERSION = 1;

export interface Run extends Pick<TuneRun, "losses" | "heldOutLosses" | "steps"> {
  id: string;
  /** Milliseconds since 1970. */
  began: number;
  settings: TuneSettings;
  model: { title: string; key: string; assistant: string };
  /** Lets it go on from the last of `losses`. */
  saved?: Uint8Array;
  /** Absent while it runs, and after it was cut off. */
  result?: Pick<TuneRun, "bestStep" | "message"> & { bytes: ArrayBuffer };
}

/** A run is stored beside its examples, which are written once and not at each save. */
interface Records {
  chosen: Dataset;
  run: Run;
  learning: Dataset;
}

let opening: Promise<IDBPDatabase> | undefined;

async function transaction(mode: "readonly" | "readwrite") {
  const database = await (opening ??= openDB(NAME, VERSION, {
    upgrade: (fresh) => void fresh.createObjectStore("records"),
    blocking: () => void opening?.then((old) => old.close()),
    terminated: () => (opening = undefined),
  }));
  return database.transaction("records", mode);
}

export async function readStored(): Promise<{ data?: Dataset; run?: Run }> {
  const { store } = await transaction("readonly");
  const run: Run | undefined = await store.get("run");
  return { run, data: await store.get(run ? "learning" : "chosen") };
}

/** `undefined` deletes. With `ofRun`, nothing changes once another tab has replaced that run. */
export async function write(records: Partial<Records>, ofRun?: string): Promise<void> {
  const { store, done } = await transaction("readwrite");
  async function change() {
    if (ofRun && ((await store.get("run")) as Run | undefined)?.id !== ofRun) return;
    for (const [key, value] of Object.entries(records)) {
      await (value ? store.put!(value, key) : store.delete!(key));
    }
  }
  await Promise.all([done, change()]);
}
