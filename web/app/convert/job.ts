// The conversion that is planned or running. It lives outside the view, so that it goes on while
// another view is shown.
import { signal } from "@preact/signals";
import { type Conversion, type Progress, RwkvError } from "rwkv-web";
import { hasCode } from "../session/outcome.js";
import { python } from "../session/index.js";
import { saveFile } from "../ui/index.js";
import { type Choices, choices, options } from "./choices.js";
import {
  type Destination,
  type Download,
  pickFolder,
  stageForDownload,
  sweepStaging,
} from "./destinations.js";
import { explainError } from "./explain.js";

/** The state of the conversion, as the view shows it. */
export interface Job {
  phase: "empty" | "planning" | "ready" | "running" | "done" | "cancelled" | "failed";
  /** The plan or, when done, what was written. Absent if the choices were refused. */
  conversion?: Conversion;
  progress?: Progress;
  error?: string;
  downloads?: Download[];
}

export const job = signal<Job>({ phase: "empty" });

/** Aborts the planning or the conversion that is under way. */
let controller = new AbortController();
/** Holds the last result's downloads, until the next conversion starts. */
let lastStaged: Destination | undefined;
let isOpeningDestination = false;

void sweepStaging();
addEventListener("beforeunload", (event) => {
  if (job.peek().phase === "running") event.preventDefault();
});

/** Changes some of the choices, and plans the conversion anew. */
export function choose(changes: Partial<Choices>): void {
  const next = { ...choices.value, ...changes };
  const leavesPeft = choices.value.to === "peft" && next.to !== "peft";
  if (changes.model || leavesPeft) {
    next.needsLoraAlpha = false;
    next.loraAlpha = undefined;
  }
  if (changes.model ?? changes.state) next.layout = undefined;
  choices.value = next;
  void plan();
}

/** Runs the planned conversion, and downloads its result. */
export function convertAndDownload(): Promise<void> {
  return convertInto(stageForDownload);
}

/** Asks for a folder, and runs the planned conversion into it. */
export function convertIntoFolder(): Promise<void> {
  return convertInto(pickFolder);
}

export function cancel(): void {
  controller.abort();
}

/** Aborts what is under way, and gives the signal for what follows. */
function restart(): AbortSignal {
  controller.abort();
  controller = new AbortController();
  return controller.signal;
}

async function plan(): Promise<void> {
  const signal = restart();
  const { model } = choices.value;
  if (model.length === 0) {
    job.value = { phase: "empty" };
    return;
  }
  job.value = { phase: "planning" };
  try {
    const client = await python();
    const conversion = await client.planConversion(model, { ...options.value, signal });
    job.value = { phase: "ready", conversion };
  } catch (error) {
    if (hasCode(error, "lora-alpha")) await askForOwnAlpha(model, signal);
    if (signal.aborted) return;
    if (error instanceof RwkvError && error.reason === "layout-needed") {
      choices.value = { ...choices.value, layout: "" };
    }
    job.value = { phase: "failed", error: explainError(error) };
  }
}

/** Shows the field for the alpha of the input's own LoRA, if that is the missing alpha. */
async function askForOwnAlpha(model: File[], signal: AbortSignal): Promise<void> {
  const client = await python();
  const info = await client.inspect(model, { signal }).catch(() => undefined);
  if (signal.aborted) return;
  if (info?.needsLoraAlpha || choices.value.to === "peft") {
    choices.value = { ...choices.value, needsLoraAlpha: true };
  }
}

async function convertInto(
  openDestination: (names: string[]) => Promise<Destination | undefined>,
): Promise<void> {
  const { conversion } = job.value;
  if (!conversion || isOpeningDestination) return;
  let destination;
  isOpeningDestination = true;
  try {
    destination = await openDestination(conversion.files.map(({ name }) => name));
  } catch (error) {
    job.value = { phase: "failed", conversion, error: explainError(error) };
  } finally {
    isOpeningDestination = false;
  }
  if (destination) await run(conversion, destination);
}

async function run(planned: Conversion, destination: Destination): Promise<void> {
  const signal = restart();
  function onProgress(progress?: Progress): void {
    job.value = { phase: "running", conversion: planned, progress };
  }
  onProgress();
  await lastStaged?.discard().catch(() => undefined);
  lastStaged = undefined;

  try {
    const client = await python();
    const request = { ...options.value, signal, onProgress };
    const createFile = (name: string) => destination.create(name);
    const conversion = await client.convert(choices.value.model, createFile, request);
    const downloads = await destination.downloads();
    if (downloads.length > 0) lastStaged = destination;
    // Browsers block all but the first of several downloads, so those wait for a click each.
    if (downloads.length === 1) saveFile(downloads[0]!.name, downloads[0]!.contents);
    job.value = { phase: "done", conversion, downloads };
  } catch (error) {
    await destination.discard().catch(() => undefined);
    job.value = signal.aborted
      ? { phase: "cancelled", conversion: planned }
      : { phase: "failed", conversion: planned, error: explainError(error) };
  }
}
