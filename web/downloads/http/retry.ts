// When a failed request is tried again. `py/rwkv_web/sources/native/retry.py` has the same rules.
import { hasReason } from "../errors.js";

/** The pauses, in milliseconds, between the three tries of a request. */
export const REQUEST_PAUSES = [300, 1000];
/** A download gets two more tries, if it is the connection that fails. */
export const DOWNLOAD_PAUSES = [...REQUEST_PAUSES, 3000, 8000];
/** The longest that a busy server is waited for. Hugging Face counts requests by five minutes. */
const LONGEST_WAIT_SECONDS = 330;

export interface RetryOptions {
  pauses: readonly number[];
  signal?: AbortSignal;
  /** The bytes that have arrived. A try that gets further than any before starts a new count. */
  position?(): number;
  /** The server is busy, and has asked for this wait. */
  onWait?(seconds: number): void;
}

export async function withRetries<Result>(
  attempt: () => Promise<Result>,
  { pauses, signal, position = () => 0, onWait }: RetryOptions,
): Promise<Result> {
  let furthest = position();
  let failures = 0;
  let secondsWaited = 0;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      signal?.throwIfAborted();
      if (position() > furthest) {
        furthest = position();
        failures = 0;
        secondsWaited = 0;
      }
      if (hasReason(error, "rate-limited")) {
        const { seconds } = error.details;
        secondsWaited += seconds;
        if (secondsWaited > LONGEST_WAIT_SECONDS) throw error;
        onWait?.(seconds);
        await sleep(1000 * seconds, signal);
        continue;
      }
      const pause = pausesAfter(error, pauses)[failures];
      if (pause === undefined) throw error;
      failures++;
      await sleep(pause, signal);
    }
  }
}

function pausesAfter(error: unknown, pauses: readonly number[]): readonly number[] {
  if (hasReason(error, "network")) return pauses;
  if (hasReason(error, "server", "wrong-size")) return REQUEST_PAUSES;
  // In mid-download a web page is a passing fault. To a first request it is the server's answer.
  if (hasReason(error, "web-page") && pauses === DOWNLOAD_PAUSES) return REQUEST_PAUSES;
  return [];
}

/** Rejects as soon as the signal is aborted. */
export function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, milliseconds);
    function abort() {
      clearTimeout(timer);
      reject(signal?.reason);
    }
    signal?.addEventListener("abort", abort);
  });
}
