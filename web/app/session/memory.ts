// The device: which back end runs a model, and how much memory the model may take.
// Browsers do not say how much a GPU has, so the budget is a cautious estimate.
import { signal } from "@preact/signals";
import type { LoadOptions, Quant } from "rwkv-web";
import type { CatalogueEntry } from "../../downloads/index.js";
import { oneOf, preference } from "../storage/preference.js";
import { FACTS } from "./facts.js";

const GIB = 2 ** 30;
/** The device's memory, in a browser that does not report it. */
const ASSUMED_GIBIBYTES = 8;
/** iOS ends a page near 1.5 GB, with no warning. */
const APPLE_MOBILE_BYTES = 1e9;
const SHARE_OF_MEMORY = { phone: 0.2, computer: 0.4 };
/** A computer may have plenty of memory and its GPU little. */
const MAX_BUDGET_BYTES = 6 * GIB;

export const QUANTS = ["none", "int8", "nf4", "sf4"] as const satisfies Quant[];
export type Backend = NonNullable<LoadOptions["backend"]>;
export type Memory = Record<Quant, number>;

export interface Device {
  /** Names what will run the model. */
  processor: string;
  onGpu: boolean;
  /** WebGPU was asked for, and only software offers it. */
  emulated: boolean;
  /** The bytes that a model may take. */
  budget: number;
}

/** The user has turned from the GPU after it failed. */
export const prefersCpu = preference("prefers-cpu", false, oneOf([true, false]));

/** The back end that loads ask for. The engine refuses a name that it does not know. */
export let backend = initialBackend();

function initialBackend(): Backend {
  const named = new URLSearchParams(location.search).get("backend");
  if (named) return named.toLowerCase() as Backend;
  return prefersCpu.value ? "cpu" : "auto";
}

export function switchBackend(wanted: "cpu" | "auto"): Promise<void> {
  prefersCpu.value = wanted === "cpu";
  return setBackend(wanted);
}

/** Changes the back end for this tab alone. Its address keeps that through a reload. */
export function setBackend(wanted: Backend): Promise<void> {
  backend = wanted;
  const address = new URL(location.href);
  if (wanted === "auto") address.searchParams.delete("backend");
  else address.searchParams.set("backend", wanted);
  history.replaceState(history.state, "", address);
  return measureDevice();
}

export const device = signal<Device | undefined>(undefined);

/** Sets `device`, for the back end that is chosen now. */
export async function measureDevice(): Promise<void> {
  const gpu = backend === "cpu" ? undefined : navigator.gpu;
  const adapter = await gpu?.requestAdapter().catch(() => null);
  const isHardware = !!adapter && !adapter.info?.isFallbackAdapter;
  const onGpu = isHardware || backend === "webgpu";
  const threads = crossOriginIsolated ? "threads" : "alone"; // Only an isolated page has threads.
  const processor = isHardware
    ? `gpu ${adapter.info?.vendor} ${adapter.info?.architecture}`
    : `cpu ${threads}`;
  device.value = { processor, onGpu, emulated: onGpu && !isHardware, budget: memoryBudget(onGpu) };
}

function memoryBudget(onGpu: boolean): number {
  const { userAgent, maxTouchPoints } = navigator;
  const gibibytes = (navigator as { deviceMemory?: number }).deviceMemory ?? ASSUMED_GIBIBYTES;
  const share = SHARE_OF_MEMORY[/Android|Mobi/.test(userAgent) ? "phone" : "computer"];
  // An iPad calls itself a Macintosh, but has a touch screen.
  const isAppleMobile = /iPhone|iPad|Macintosh/.test(userAgent) && maxTouchPoints > 1;
  return Math.min(
    gibibytes * GIB * share,
    isAppleMobile ? APPLE_MOBILE_BYTES : MAX_BUDGET_BYTES,
    onGpu ? Infinity : FACTS.cpuBytes,
  );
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

/** Whether a model of this size could be moved to the CPU. */
export function fitsCpu(bytes: number): boolean {
  return bytes <= FACTS.cpuBytes && fits(bytes);
}

/** What `inspect` will say of a catalogue model, near enough, without a request. */
export function estimateMemory({ name }: CatalogueEntry): Memory {
  return FACTS.memory[name]!;
}
