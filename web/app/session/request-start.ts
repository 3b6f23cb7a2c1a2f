// Makes one request run under another setup of the loaded model, with no change to that model.
import type { Engine, LoadedLora } from "rwkv-web";
import { mergedAdapters } from "./adapters.js";
import { withLayout } from "./layouts.js";
import {
  type Adapter,
  adaptersKey,
  loraOptions,
  type Part,
  type Setup,
  sourceOf,
} from "./setup.js";

/** The options that give a request the part of a setup which is not in the engine's own model. */
export interface Start {
  state?: Uint8Array;
  lora?: LoadedLora;
}

/** A tuned state or, without one, the model's own, as a request takes it. */
export async function readState(client: Engine, state: Part | undefined): Promise<Uint8Array> {
  const source = state ? await sourceOf(state) : null;
  const read = await withLayout(state, "state", (layout) => client.loadState(source, { layout }));
  return read.result;
}

/** Calls `work` with the options for a setup that differs from the engine's in plain LoRAs or its state. */
export async function withStartOf(
  client: Engine,
  setup: Setup,
  work: (start: Start) => Promise<void>,
): Promise<void> {
  const state = await readState(client, setup.state);
  const difference = differenceFromMerged(setup.lora ?? []);
  if (difference.length === 0) return work({ state });
  const lora = await client.loadLora(await loraOptions(difference));
  try {
    await work({ state, lora });
  } finally {
    client.unloadLora(lora).catch(() => undefined); // It fails only if the model is gone too.
  }
}

/** The adapters that turn the merged ones into these. A negative strength cancels a merged one. */
function differenceFromMerged(wanted: readonly Adapter[]): Adapter[] {
  const merged = mergedAdapters();
  const isAmong = (adapter: Adapter, others: readonly Adapter[]) =>
    others.some((other) => adaptersKey([other]) === adaptersKey([adapter]));
  const unwanted = merged.filter((adapter) => !isAmong(adapter, wanted));
  return [
    ...unwanted.map((adapter) => ({ ...adapter, strength: -(adapter.strength ?? 1) })),
    ...wanted.filter((adapter) => !isAmong(adapter, merged)),
  ];
}
