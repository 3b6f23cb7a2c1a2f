// A tab holds a Web Lock on the reply that it is writing. The browser releases the lock when the tab
// closes, which tells a reply that was cut off from one that another tab is still writing.
import { useEffect, useState } from "preact/hooks";

function lockName(chatId: string, replyId: string): string {
  return `rwkv-web.reply.${chatId}.${replyId}`;
}

/** Runs `write` while holding a reply's lock. Does nothing if another tab holds it. */
export async function withReplyLock(
  chatId: string,
  replyId: string,
  write: () => Promise<void>,
): Promise<void> {
  let locksWork = false;
  try {
    const name = lockName(chatId, replyId);
    await navigator.locks.request(name, { ifAvailable: true }, async (lock) => {
      locksWork = true;
      if (lock) await write();
    });
  } catch (error) {
    if (locksWork) throw error;
    await write(); // There are no locks on plain HTTP, or where storage is refused.
  }
}

/** Whether another tab is writing a reply that this tab knows to be unfinished. */
export function useWrittenElsewhere(chatId: string, replyId: string, isUnfinished: boolean) {
  const [isLocked, setIsLocked] = useState(false);
  const name = lockName(chatId, replyId);

  async function watchLock(signal: AbortSignal) {
    try {
      const { held = [] } = await navigator.locks.query();
      if (!held.some((lock) => lock.name === name)) return;
      setIsLocked(true);
      await navigator.locks.request(name, { signal }, () => undefined); // Waits for its release.
    } catch {
      // The reply is no longer shown, or there are no locks.
    } finally {
      setIsLocked(false);
    }
  }

  useEffect(() => {
    if (!isUnfinished) return;
    const controller = new AbortController();
    void watchLock(controller.signal);
    return () => controller.abort();
  }, [name, isUnfinished]);
  return isLocked && isUnfinished;
}
