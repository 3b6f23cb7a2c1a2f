// The conversion in hand. It is kept here, so that it goes on while another view is shown.
import { signal } from "@preact/signals";
import type { Conversion, Progress } from "rwkv-web";
import { hasCode } from "../session/loading.js";
import { python } from "../session/index.js";
import { saveFile } from "../ui/index.js";
import { type Choices, choices, options } from "./choices.js";
import { choosePlace, type Place, sweep } from "./destinations.js";
import { explainHere } from "./explain.js";

export interface Job {
  phase: "empty" | "planning" | "ready" | "running" | "done" | "cancelled" | "failed";
  /** The plan or, when done, what was written. Absent if the choices were refused. */
  conversion?: Conversion;
  progress?: Progress;
  error?: string;
  downloads?: { name: string; contents: Blob }[];
}

export const job = signal<Job>({ phase: "empty" });

let choosingPlace = false;
let current = new AbortController();
/** Holds the last result's downloads, until the next conversion starts. */
let previous: Place | undefined;

void sweep();
addEventListener("beforeunload", (event) => {
  if (job.peek().phase === "running") event.preventDefault();
});

export function choose(changes: Partial<Choices>): void {
  const forgotten = changes.model && { needsLoraAlpha: false, loraAlpha: undefined };
  choices.value = { ...choices.value, ...forgotten, ...changes };
  void plan();
}

export function cancel(): void {
  current.abort();
}

async function plan(): Promise<void> {
  current.abort();
  const { signal } = (current = new AbortController());
  const { model } = choices.value;
  job.value = { phase: model.length ? "planning" : "empty" };
  if (!model.length) return;
  try {
    const conversion = await (await python()).planConversion(model, { ...options.value, signal });
    job.value = { phase: "ready", conversion };
  } catch (error) {
    if (hasCode(error, "lora-alpha")) {
      const file = await (await python()).inspect(model, { signal }).catch(() => undefined);
      if (file?.needsLoraAlpha) choices.value = { ...choices.value, needsLoraAlpha: true };
    }
    if (!signal.aborted) job.value = { phase: "failed", error: explainHere(error) };
  }
}

export async function start(): Promise<void> {
  const { conversion } = job.value;
  if (!conversion || choosingPlace) return;
  choosingPlace = true;
  const { model, lora, state, vocabulary } = choices.value;
  const names = conversion.files.map(({ name }) => name);
  const place = await choosePlace(names, [...model, ...lora, ...state, ...vocabulary]).catch(
    () => undefined,
  );
  choosingPlace = false;
  if (!place) return; // The picker was closed.

  const { signal } = (current = new AbortController());
  const onProgress = (progress?: Progress) =>
    (job.value = { phase: "running", conversion, progress });
  onProgress();
  await previous?.discard().catch(() => undefined);
  previous = undefined;
  try {
    const client = await python();
    const request = { ...options.value, signal, onProgress };
    const written = await client.convert(choices.value.model, (name) => place.open(name), request);
    const downloads = await place.downloads();
    if (downloads.length) previous = place;
    // Browsers block all but the first of several downloads, so those wait for a click each.
    if (downloads.length === 1) saveFile(downloads[0]!.name, downloads[0]!.contents);
    job.value = { phase: "done", conversion: written, downloads };
  } catch (error) {
    await place.discard().catch(() => undefined);
    job.value = signal.aborted
      ? { phase: "cancelled", conversion }
      : { phase: "failed", conversion, error: explainHere(error) };
  }
}
