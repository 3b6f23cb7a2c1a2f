// Waiting under an AbortSignal.

/** A signal that aborts with the first of these. Those that are undefined never do. */
export function anyOf(...signals: (AbortSignal | undefined)[]): AbortSignal {
  return AbortSignal.any(signals.filter((signal) => signal != null));
}

/** Waits for a promise, or rejects with the signal's reason. The work itself goes on. */
export async function unlessAborted(promise: Promise<unknown>, signal?: AbortSignal) {
  signal?.throwIfAborted();
  let giveUp = () => {};
  try {
    await new Promise((resolve, reject) => {
      giveUp = () => reject(signal?.reason);
      signal?.addEventListener("abort", giveUp);
      promise.then(resolve, reject);
    });
  } finally {
    signal?.removeEventListener("abort", giveUp);
  }
}
