// What chat and completion share: waiting for a model, timing it, and reporting its failures.
import type { Engine, ErrorCode, Usage } from "rwkv-web";
import { type Controls, explain } from "../errors/explain.js";
import { engine, reportFailure } from "./index.js";

const LOSES_THE_MODEL: readonly ErrorCode[] = ["device-lost", "out-of-memory", "runtime"];

export async function readyEngine(signal: AbortSignal): Promise<Engine> {
  signal.throwIfAborted();
  const { promise, resolve, reject } = Promise.withResolvers<Engine>();
  signal.addEventListener("abort", () => reject(signal.reason));
  const unsubscribe = engine.subscribe((ready) => ready && resolve(ready));
  return promise.finally(unsubscribe);
}

/** The text to show. A failure that took the model away also goes to the session. */
export function handleFailure(error: unknown, controls?: Controls): string {
  if (LOSES_THE_MODEL.includes(Object(error).code)) reportFailure(error);
  return explain(error, controls);
}

/** Chunks come in bursts, so a rate over less time than this means nothing. */
const TIMED_MILLISECONDS = 500;
const FEWEST_TIMED = 8;

/** The rate of writing, from the first token on: reading the prompt is not counted. */
export class Speedometer {
  #first = 0;
  #chunks = 0;

  /** A chunk is a token, unless a character takes several. The usage has the engine's own rate. */
  count(usage?: Usage | null): number | undefined {
    if (usage) {
      return usage.completion_tokens < FEWEST_TIMED ? undefined : usage.extra.decode_tokens_per_s;
    }
    if (this.#chunks++ === 0) this.#first = performance.now();
    const passed = performance.now() - this.#first;
    return passed < TIMED_MILLISECONDS ? undefined : (1000 * (this.#chunks - 1)) / passed;
  }
}

/** Runs `work` at the next frame, once however often it is asked for. */
export function oncePerFrame(work: () => void): () => void {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}
