// How fast the catalogue's models would run here. It is measured when first wanted, and then stored.
import { computed, signal, useSignalEffect } from "@preact/signals";
import type { Engine } from "rwkv-web";
import { preference } from "../storage/preference.js";
import { backend, device } from "./memory.js";
import { engine } from "./state.js";

/** A measurement expires, since drivers are updated and a battery saver may have been on. */
const MAX_AGE_MILLISECONDS = 7 * 24 * 3600 * 1000;

/** Tokens a second, by catalogue name. */
type Speeds = Partial<Record<string, number>>;
interface Measured {
  processor: string;
  time: number;
  speeds: Speeds;
}

const measured = preference<Measured | null>("speeds", null, (stored) => {
  const speeds = Object.values((stored as Partial<Measured> | null)?.speeds ?? {});
  return speeds.length && speeds.every(Number.isFinite) ? (stored as Measured) : undefined;
});
/** The processor on which measuring has failed. */
const unmeasurable = signal<string | undefined>(undefined);

/** Undefined until it is known, and empty where it cannot be. */
export const speeds = computed<Speeds | undefined>(() => {
  if (!device.value) return undefined;
  const { processor, emulated } = device.value;
  if (emulated || unmeasurable.value === processor) return {};
  const last = measured.value;
  const fresh = last?.processor === processor && Date.now() - last.time < MAX_AGE_MILLISECONDS;
  return fresh ? last.speeds : undefined;
});

/** Measures while the component shows and the engine is ready, so that it holds nothing up. */
export function useMeasuredSpeeds(): void {
  useSignalEffect(() => {
    if (!engine.value || !device.value || speeds.value) return;
    const stop = new AbortController();
    void measure(engine.value, device.value.processor, stop.signal);
    return () => stop.abort();
  });
}

async function measure(client: Engine, processor: string, signal: AbortSignal): Promise<void> {
  try {
    const { tokensPerS } = await client.forecast({ backend, signal });
    measured.value = { processor, time: Date.now(), speeds: tokensPerS };
  } catch {
    if (!signal.aborted) unmeasurable.value = processor;
  }
}
