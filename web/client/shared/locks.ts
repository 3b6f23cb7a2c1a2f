// Web Locks as values. The browser releases a tab's locks when it closes or crashes.

export interface HeldLock {
  release(): void;
  /** Aborts if another tab takes the lock by force. */
  readonly stolen: AbortSignal;
}

/** Waits for a lock. Gives undefined if `signal` aborts first, or if `ifAvailable` finds it held. */
export function acquire(name: string, options: LockOptions = {}): Promise<HeldLock | undefined> {
  const stolen = new AbortController();
  return new Promise((resolve) => {
    function hold(lock: Lock | null) {
      if (!lock || options.signal?.aborted) return resolve(undefined);
      return new Promise<void>((release) => resolve({ release, stolen: stolen.signal }));
    }
    navigator.locks.request(name, options, hold).catch(() => {
      stolen.abort();
      resolve(undefined);
    });
  });
}

/** Takes a lock by force, and leaves it to the first in its queue. */
export async function stealLock(name: string): Promise<void> {
  (await acquire(name, { steal: true }))?.release();
}

export async function isAnyHeld(prefix: string): Promise<boolean> {
  const { held = [] } = await navigator.locks.query();
  return held.some(({ name }) => name?.startsWith(prefix));
}
