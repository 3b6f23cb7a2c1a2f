// The scheduler of Python's ready callbacks, in place of Pyodide's own.
//
// Pyodide posts itself a message for each callback, though the first message runs them all. In a
// long call the spare messages pile up, and a request to stop then waits behind them. Here at most
// one message is pending.

/** A delay up to this long is ignored, since a browser's timer would stretch it. */
const SHORT_DELAY_MILLISECONDS = 2;

const { port1: receiver, port2: sender } = new MessageChannel();
const ready: (() => void)[] = [];
let isPosted = false;

function postIfNeeded(): void {
  if (isPosted || ready.length === 0) return;
  isPosted = true;
  sender.postMessage(null);
}

receiver.onmessage = () => {
  try {
    // Run only those that are ready now, so that messages from the page get in before the next.
    for (let left = ready.length; left > 0; left--) ready.shift()!();
  } finally {
    isPosted = false;
    postIfNeeded();
  }
};

/** Replaces `pyodide.webloop.scheduleCallback`. */
export function scheduleCallback(callback: () => void, milliseconds = 0): void {
  if (milliseconds > SHORT_DELAY_MILLISECONDS) {
    setTimeout(callback, milliseconds);
  } else {
    ready.push(callback);
    postIfNeeded();
  }
}
