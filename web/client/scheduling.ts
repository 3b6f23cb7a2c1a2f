// The scheduler of Python's ready callbacks, in place of Pyodide's own.
//
// That one posts a message for each callback, though the first message runs them all. In a long
// call the others pile up, and a request to stop then waits behind them. This one posts one.

/** Browsers stretch timers this short, so such a callback runs at once. */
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
    // Callbacks that these schedule wait for the next message, so that the page's get through.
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
