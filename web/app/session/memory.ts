// How much memory a model may take here. Browsers do not say, so this is a cautious guess.
import { signal } from "@preact/signals";
import type { LoadOptions, Quant } from "rwkv-web";
import type { CatalogueEntry } from "../library/catalogue.js";

const GIB = 2 ** 30;
/** What the engine's `cpu` back end accepts in a browser. */
const CPU_BYTES = 1.5 * GIB;
/** iOS ends a page near 1.5 GB, with no warning. */
const APPLE_MOBILE_BYTES = 1e9;
const SHARE_OF_MEMORY = { phone: 0.2, computer: 0.4 };
/** Memory may be plenty and the GPU's own little. */
const MOST_BYTES = 6 * GIB;

export const QUANTS = ["none", "int8", "nf4", "sf4"] as const satisfies Quant[];
export type Memory = Record<Quant, number>;

export interface Device {
  /** Whether a hardware GPU will run the model. */
  accelerated: boolean;
  budget: number;
}

/** From `?backend=`. The engine refuses a name that it does not know. */
export let backend = (new URLSearchParams(location.search).get("backend")?.toLowerCase() ||
  "auto") as LoadOptions["backend"];

/** For as long as this address is open, reloads included. */
export function switchToCpu(): Promise<void> {
  const address = new URL(location.href);
  address.searchParams.set("backend", (backend = "cpu"));
  history.replaceState(history.state, "", address);
  return measureDevice();
}

export const device = signal<Device | undefined>(undefined);

export async function measureDevice(): Promise<void> {
  const wanted = backend === "cpu" ? undefined : navigator.gpu;
  const adapter = await wanted?.requestAdapter().catch(() => null);
  const accelerated = !!adapter && !adapter.info?.isFallbackAdapter;
  const {
    userAgent,
    maxTouchPoints,
    deviceMemory = 8,
  } = navigator as Navigator & {
    deviceMemory?: number;
  };
  const share = SHARE_OF_MEMORY[/Android|Mobi/.test(userAgent) ? "phone" : "computer"];
  const appleMobile = /iPhone|iPad|Macintosh/.test(userAgent) && maxTouchPoints > 1;
  const budget = Math.min(
    deviceMemory * GIB * share,
    appleMobile ? APPLE_MOBILE_BYTES : MOST_BYTES,
    accelerated || backend === "webgpu" ? Infinity : CPU_BYTES,
  );
  device.value = { accelerated, budget };
}

export function fits(bytes: number): boolean {
  return bytes <= (device.value?.budget ?? Infinity);
}

/** The mildest quantisation that fits or, if none does, the one that comes nearest. */
export function proposeQuant(memory: Memory): Quant {
  const smallest = Math.min(...Object.values(memory));
  return QUANTS.find((quant) => fits(memory[quant]) || memory[quant] === smallest)!;
}

/** The next quantisation that takes less memory than this one. */
export function smallerQuant(memory: Memory, quant: Quant): Quant | undefined {
  return QUANTS.find((other) => memory[other] < memory[quant]);
}

/** What `inspect` will say of a catalogue model, near enough, without a request. */
export function estimateMemory(entry: CatalogueEntry): Memory {
  const { bytes, projection_weights: weights, projection_bits: held } = entry;
  // The engine leaves a matrix as it is unless quantising saves a fifth of it.
  const at = (bits: number) => (bits < 0.8 * held ? bytes - (weights * (held - bits)) / 8 : bytes);
  return { none: bytes, int8: at(8.25), nf4: at(4.25), sf4: at(4.25) };
}
