// A document's size in the loaded model's tokens, and how fast that model reads.
import type { Engine, EngineInfo } from "rwkv-web";

const SLICE_CHARACTERS = 50_000;
const TIMED_TOKENS = [32, 256];
const ENOUGH_MILLISECONDS = 300;

/** In slices, between which other calls are answered. */
export async function countTokens(engine: Engine, text: string): Promise<number> {
  let count = 0;
  for (let at = 0; at < text.length; at += SLICE_CHARACTERS) {
    count += (await engine.tokenize(text.slice(at, at + SLICE_CHARACTERS).toWellFormed())).length;
  }
  return count;
}

const rates = new WeakMap<EngineInfo, Promise<number>>();

/** In tokens a second. It is timed once for each load. */
export function readingRate(engine: Engine, model: EngineInfo): Promise<number> {
  if (!rates.has(model)) rates.set(model, timeReading(engine));
  return rates.get(model)!;
}

async function timeReading(engine: Engine): Promise<number> {
  let rate = 0;
  await engine.logits([1]);
  for (const count of TIMED_TOKENS) {
    const started = performance.now();
    await engine.logits(new Uint32Array(count).fill(1));
    const taken = performance.now() - started;
    rate = (1000 * count) / taken;
    if (taken > ENOUGH_MILLISECONDS) break;
  }
  return rate;
}
