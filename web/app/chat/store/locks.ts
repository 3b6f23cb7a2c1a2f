// A tab holds a Web Lock on the reply that it writes. The browser frees it when the tab closes,
// which tells a reply that is cut off from one that is being written elsewhere.
import { useEffect, useState } from "preact/hooks";

const lockName = (replyId: string) => `rwkv-web.reply.${replyId}`;

/** Does nothing if another tab holds the reply. Without locks (plain HTTP), it just runs. */
export async function holdingReply(id: string, work: () => Promise<void>): Promise<void> {
  let granted = false;
  try {
    await navigator.locks.request(lockName(id), { ifAvailable: true }, async (lock) => {
      granted = true;
      if (lock) await work();
    });
  } catch (error) {
    if (granted) throw error;
    await work();
  }
}

export function useWrittenElsewhere(id: string, unfinished: boolean): boolean {
  const [elsewhere, setElsewhere] = useState(false);
  useEffect(() => {
    if (!unfinished) return;
    const leaving = new AbortController();
    async function watch() {
      const { held = [] } = await navigator.locks.query();
      if (!held.some(({ name }) => name === lockName(id))) return;
      setElsewhere(true);
      await navigator.locks.request(lockName(id), { signal: leaving.signal }, () => undefined);
    }
    void watch()
      .catch(() => undefined)
      .then(() => setElsewhere(false));
    return () => leaving.abort();
  }, [id, unfinished]);
  return elsewhere && unfinished;
}
