// What the estimate of a document's reading time needs: its tokens, and the model's speed.
import type { Engine, EngineInfo } from "rwkv-web";

/** Tokenizing blocks the engine, so a long text goes in slices with other calls in between. */
const SLICE_CHARACTERS = 50_000;
/** The prompts that are timed. The longer one is skipped if the shorter took long enough to tell. */
const TIMED_PROMPT_TOKENS = [32, 256];
const LONG_ENOUGH_MILLISECONDS = 300;

const ratesByModel = new WeakMap<EngineInfo, Promise<number>>();

export async function countTokens(engine: Engine, text: string): Promise<number> {
  let count = 0;
  for (let start = 0; start < text.length; start += SLICE_CHARACTERS) {
    // A slice may end in the middle of a surrogate pair.
    const slice = text.slice(start, start + SLICE_CHARACTERS).toWellFormed();
    count += (await engine.tokenize(slice)).length;
  }
  return count;
}

/** How many tokens of a prompt the loaded model reads in a second. It is measured once per load. */
export function prefillRate(engine: Engine, model: EngineInfo): Promise<number> {
  let rate = ratesByModel.get(model);
  if (!rate) {
    rate = measurePrefillRate(engine);
    ratesByModel.set(model, rate);
  }
  return rate;
}

async function measurePrefillRate(engine: Engine): Promise<number> {
  await engine.logits([1]); // Waits for any call that is under way.
  let rate = 0;
  for (const tokens of TIMED_PROMPT_TOKENS) {
    const start = performance.now();
    await engine.logits(new Uint32Array(tokens).fill(1));
    const milliseconds = performance.now() - start;
    rate = (1000 * tokens) / milliseconds;
    if (milliseconds > LONG_ENOUGH_MILLISECONDS) break;
  }
  return rate;
}
