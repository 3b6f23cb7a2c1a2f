// A tab holds a Web Lock on the reply that it is writing. The browser releases the lock when the tab
// closes, which tells a reply that was cut off from one that another tab is still writing.
import { useEffect, useState } from "preact/hooks";
import { isLockHeld, untilReleased, withLockIfFree } from "../../storage/locks.js";

function lockName(chatId: string, replyId: string): string {
  return `rwkv-web.reply.${chatId}.${replyId}`;
}

/** Runs `write` while holding each reply's lock. Does nothing if another tab holds one. */
export async function withReplyLocks(
  chatId: string,
  [firstId, ...otherIds]: readonly string[],
  write: () => Promise<void>,
): Promise<void> {
  if (firstId === undefined) await write();
  else
    await withLockIfFree(lockName(chatId, firstId), () => withReplyLocks(chatId, otherIds, write));
}

/** Whether another tab is writing a reply that this tab knows to be unfinished. */
export function useWrittenElsewhere(chatId: string, replyId: string, isUnfinished: boolean) {
  const [isLocked, setIsLocked] = useState(false);
  const name = lockName(chatId, replyId);

  async function watchLock(signal: AbortSignal) {
    if (await isLockHeld(name)) {
      setIsLocked(true);
      await untilReleased(name, signal);
    }
    setIsLocked(false);
  }

  useEffect(() => {
    if (!isUnfinished) return;
    const controller = new AbortController();
    void watchLock(controller.signal);
    return () => controller.abort();
  }, [name, isUnfinished]);
  return isLocked && isUnfinished;
}
