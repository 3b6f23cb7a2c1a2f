// Runs Python's ready callbacks. Pyodide's own scheduler posts a message for each, though one message
// runs them all. In a long call the rest pile up, and a request to stop then waits behind them.

const { port1, port2 } = new MessageChannel();
const ready: (() => void)[] = [];
let isPosted = false;

function post(): void {
  if (isPosted || !ready.length) return;
  isPosted = true;
  port2.postMessage(0);
}

port1.onmessage = () => {
  try {
    for (let left = ready.length; left > 0; left--) ready.shift()!();
  } finally {
    isPosted = false;
    post();
  }
};

/** In place of `pyodide.webloop.scheduleCallback`. Browsers stretch the shortest timers. */
export function scheduleCallback(callback: () => void, milliseconds = 0): void {
  if (milliseconds > 2) return void setTimeout(callback, milliseconds);
  ready.push(callback);
  post();
}
