// The chosen examples and the latest run, in IndexedDB. Each site under an origin has its own.
import { type IDBPDatabase, openDB } from "idb";
import type { Advice, PreferenceReport, TuneRun, TuneSettings } from "rwkv-web";
import type { Setup } from "../session/setup.js";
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
  /** The system prompt that all of its examples have, if they are chats and agree on one. */
  system?: string;
  /**
   * What it began from. `key` identifies the model with its adapters, state and quantisation.
   * Version 0.1.0 stored no `setup`.
   */
  model: { title: string; key: string; assistant: string; setup?: Setup };
  /** For a run on pairs. */
  preference?: PreferenceReport;
  /** The engine's progress after the last of `losses`, to resume from. */
  saved?: Uint8Array;
  /**
   * Absent while it runs, after a closed tab, and if the model got no better.
   * Version 0.1.0 stored the engine's advice as `message`, in English.
   */
  result?: { bestStep: number; bytes: ArrayBuffer; message?: string | null };
  /** The engine's remarks, which may be none, once it has ended. */
  advice?: Advice[];
}

/** Whether a run was stopped or finished, rather than cut off by a closed tab or a failure. */
export function hasEnded({ result, advice }: Run): boolean {
  return result !== undefined || advice !== undefined;
}

/** A text that changes whenever a run is saved with more in it, or is replaced. */
export function revisionOf(run: Run | undefined): string {
  return run ? [run.id, run.losses.length, hasEnded(run)].join(" ") : "";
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

/** A run with its examples or, if there is no run, the examples that were chosen. */
export interface Stored {
  run?: Run;
  dataset?: Dataset;
}

/** Reads the store. If `known` has the same run, its examples are not read again. */
export async function readRecords(known: Stored = {}): Promise<Stored> {
  const { store } = (await connect()).transaction(STORE, "readonly");
  const run = (await store.get("run")) as Run | undefined;
  if (run && run.id === known.run?.id) return { run, dataset: known.dataset };
  const dataset = (await store.get(run ? "learning" : "chosen")) as Dataset | undefined;
  return { run, dataset };
}

/**
 * Writes the given records, and deletes those given as `undefined`.
 * With `overRevision`, it does so only if the stored run is of that revision, and says whether it did.
 */
export async function writeRecords(
  records: Partial<Records>,
  overRevision?: string,
): Promise<boolean> {
  const { store, done } = (await connect()).transaction(STORE, "readwrite");
  async function change() {
    if (overRevision !== undefined) {
      const stored = (await store.get("run")) as Run | undefined;
      if (revisionOf(stored) !== overRevision) return false;
    }
    for (const [key, record] of Object.entries(records)) {
      if (record) await store.put(record, key);
      else await store.delete(key);
    }
    return true;
  }
  const [isWritten] = await Promise.all([change(), done]);
  return isWritten;
}
