// What the views that generate text share: waiting for the model, timing it, and its failures.
import { type Engine, type ErrorCode, RwkvError, type Usage } from "rwkv-web";
import { type Controls, explain } from "../errors/explain.js";
import { reportFailure } from "./outcome.js";
import { engine } from "./state.js";

/** After one of these errors, the engine no longer has its model. */
const FATAL_CODES: readonly ErrorCode[] = ["device-lost", "out-of-memory", "runtime"];

/** Chunks arrive in bursts, so a rate over less time or fewer tokens than this means nothing. */
const MIN_TIMED_MILLISECONDS = 500;
const MIN_TIMED_TOKENS = 8;

/** The engine, as soon as it has a model. Rejects if the signal aborts first. */
export async function readyEngine(signal: AbortSignal): Promise<Engine> {
  signal.throwIfAborted();
  const { promise, resolve, reject } = Promise.withResolvers<Engine>();
  signal.addEventListener("abort", () => reject(signal.reason));
  const unsubscribe = engine.subscribe((ready) => {
    if (ready) resolve(ready);
  });
  return promise.finally(unsubscribe);
}

/** The text to show for a failed request. If the model is lost, the session offers to reload it. */
export function handleFailure(error: unknown, controls?: Controls): string {
  if (error instanceof RwkvError && FATAL_CODES.includes(error.code)) reportFailure(error);
  return explain(error, controls);
}

/** Measures a stream's tokens per second from its first chunk on, which leaves out the prompt. */
export class Speedometer {
  #firstChunkTime = 0;
  #chunks = 0;

  /**
   * Counts a chunk, and returns the rate once there is one. Until the last chunk brings the usage,
   * with the engine's own rate, each chunk is taken for one token.
   */
  count(usage?: Usage | null): number | undefined {
    if (usage) {
      const isTooShort = usage.completion_tokens < MIN_TIMED_TOKENS;
      return isTooShort ? undefined : usage.extra.decode_tokens_per_s;
    }
    if (this.#chunks === 0) this.#firstChunkTime = performance.now();
    this.#chunks++;
    const milliseconds = performance.now() - this.#firstChunkTime;
    if (milliseconds < MIN_TIMED_MILLISECONDS) return undefined;
    return (1000 * (this.#chunks - 1)) / milliseconds;
  }
}

/** Throttles `work`: however often the result is called, `work` runs once, at the next frame. */
export function oncePerFrame(work: () => void): () => void {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    requestAnimationFrame(() => {
      isScheduled = false;
      work();
    });
  };
}
