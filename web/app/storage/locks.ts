// Web Locks, which tell the tabs of an origin what the others are doing. The browser releases a
// tab's locks when it closes or crashes.

/** Runs `work` while holding a lock. Returns false, and does nothing, if another holds it. */
export async function withLockIfFree(name: string, work: () => Promise<void>): Promise<boolean> {
  let locksWork = false;
  try {
    return await navigator.locks.request(name, { ifAvailable: true }, async (lock) => {
      locksWork = true;
      if (lock) await work();
      return lock !== null;
    });
  } catch (error) {
    if (locksWork) throw error;
    await work(); // There are no locks on plain HTTP, or where storage is refused.
    return true;
  }
}

/** Whether any tab, this one included, holds a lock. */
export async function isLockHeld(name: string): Promise<boolean> {
  return (await heldLockNames()).includes(name);
}

export async function heldLockNames(): Promise<string[]> {
  try {
    const { held = [] } = await navigator.locks.query();
    return held.map(({ name = "" }) => name);
  } catch {
    return [];
  }
}

/** Takes a lock whose name no other tab uses, and gives the function that releases it. */
export function holdLock(name: string): Promise<() => void> {
  return new Promise((resolve) => {
    void withLockIfFree(name, () => new Promise((release) => resolve(release)));
  });
}

/** Resolves once a lock that another tab holds is free, or the signal has aborted. */
export async function untilReleased(name: string, signal: AbortSignal): Promise<void> {
  await navigator.locks.request(name, { signal }, () => undefined).catch(() => undefined);
}
