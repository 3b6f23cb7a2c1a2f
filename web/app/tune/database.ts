// The chosen examples and the latest run, in IndexedDB. Each site under an origin has its own.
import { type IDBPDatabase, openDB } from "idb";
import type { MessagePart, TuneRun, TuneSettings } from "rwkv-web";
import { SITE } from "../storage/preference.js";
import type { Dataset } from "./dataset.js";

const DATABASE = `rwkv-web-tuning ${SITE}`;
const VERSION = 1;
const STORE = "records";

/** A tuning run, as the page shows and stores it. */
export interface Run extends Pick<TuneRun, "losses" | "heldOutLosses" | "steps"> {
  id: string;
  /** Milliseconds since 1970. */
  began: number;
  settings: TuneSettings;
  /** What it began from. `key` identifies the model with its adapters, state and quantisation. */
  model: { title: string; key: string; assistant: string };
  /** The engine's progress after the last of `losses`, to resume from. */
  saved?: Uint8Array;
  /** Absent while it runs, after a closed tab, and if the model got no better. */
  result?: Pick<TuneRun, "bestStep" | "message"> & { bytes: ArrayBuffer };
  /** What to change, if the run went wrong. */
  advice?: MessagePart[];
}

/** The store's records, by key. */
export interface Records {
  /** The examples to begin the next run with. */
  chosen: Dataset;
  run: Run;
  /** The run's examples. They lie beside it, so that they are written once and not at each save. */
  learning: Dataset;
}

let connection: Promise<IDBPDatabase> | undefined;

function connect(): Promise<IDBPDatabase> {
  connection ??= openDB(DATABASE, VERSION, {
    upgrade(database) {
      database.createObjectStore(STORE);
    },
    // A newer version of the page, in another tab, waits for this.
    blocking() {
      void connection?.then((database) => database.close());
    },
    terminated() {
      connection = undefined;
    },
  });
  return connection;
}

/** The stored run with its examples or, if there is no run, the examples that were chosen. */
export async function readRecords(): Promise<{ dataset?: Dataset; run?: Run }> {
  const { store } = (await connect()).transaction(STORE, "readonly");
  const run = (await store.get("run")) as Run | undefined;
  const dataset = (await store.get(run ? "learning" : "chosen")) as Dataset | undefined;
  return { run, dataset };
}

/**
 * Writes the given records, and deletes those given as `undefined`.
 * With `onlyForRun`, nothing changes if another tab has replaced the run with that id.
 */
export async function writeRecords(records: Partial<Records>, onlyForRun?: string): Promise<void> {
  const { store, done } = (await connect()).transaction(STORE, "readwrite");
  async function change() {
    if (onlyForRun !== undefined) {
      const stored = (await store.get("run")) as Run | undefined;
      if (stored?.id !== onlyForRun) return;
    }
    for (const [key, record] of Object.entries(records)) {
      if (record) await store.put(record, key);
      else await store.delete(key);
    }
  }
  await Promise.all([done, change()]);
}
