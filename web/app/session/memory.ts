// How much memory a model may take here. Browsers do not say, so this is a cautious guess.
import { signal } from "@preact/signals";
import type { LoadOptions, Quant } from "rwkv-web";
import { type CatalogueEntry } from "../../downloads/index.js";
import { oneOf, preference } from "../storage/preference.js";
import { FACTS } from "./facts.js";

const GIB = 2 ** 30;
/** iOS ends a page near 1.5 GB, with no warning. */
const APPLE_MOBILE_BYTES = 1e9;
const SHARE_OF_MEMORY = { phone: 0.2, computer: 0.4 };
/** Memory may be plenty and the GPU's own little. */
const MOST_BYTES = 6 * GIB;

export const QUANTS = ["none", "int8", "nf4", "sf4"] as const satisfies Quant[];
export type Memory = Record<Quant, number>;

export interface Device {
  /** Names what will run the model. */
  processor: string;
  onGpu: boolean;
  /** WebGPU was asked for, and only software offers it. */
  emulated: boolean;
  budget: number;
}

/** The user has turned from the GPU after it failed. */
export const prefersCpu = preference("prefers-cpu", false, oneOf([true, false]));

/** `?backend=` comes first. The engine refuses a name that it does not know. */
export let backend = (new URLSearchParams(location.search).get("backend")?.toLowerCase() ||
  (prefersCpu.value ? "cpu" : "auto")) as LoadOptions["backend"];

export function switchBackend(wanted: "cpu" | "auto"): Promise<void> {
  backend = wanted;
  prefersCpu.value = wanted === "cpu";
  const address = new URL(location.href);
  if (wanted === "cpu") address.searchParams.set("backend", wanted);
  else address.searchParams.delete("backend");
  history.replaceState(history.state, "", address);
  return measureDevice();
}

export const device = signal<Device | undefined>(undefined);

export async function measureDevice(): Promise<void> {
  const wanted = backend === "cpu" ? undefined : navigator.gpu;
  const adapter = await wanted?.requestAdapter().catch(() => null);
  const accelerated = !!adapter && !adapter.info?.isFallbackAdapter;
  const onGpu = accelerated || backend === "webgpu";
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
    onGpu ? Infinity : FACTS.cpuBytes,
  );
  // Only an isolated page has threads.
  const processor = accelerated
    ? `gpu ${adapter.info?.vendor} ${adapter.info?.architecture}`
    : `cpu ${crossOriginIsolated ? "threads" : "alone"}`;
  device.value = { processor, onGpu, emulated: onGpu && !accelerated, budget };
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

export function fitsCpu(bytes: number): boolean {
  return bytes <= FACTS.cpuBytes && fits(bytes);
}

/** What `inspect` will say of a catalogue model, near enough, without a request. */
export function estimateMemory({ name }: CatalogueEntry): Memory {
  return FACTS.memory[name]!;
}
