// The worker: starts Python, then hands it every request.
import { messageOf } from "./errors.js";
import { type Reply, type Request, START } from "./protocol.js";
import { startPython } from "./python.js";

/** `py/rwkv_web/bridge/` */
interface BridgeModule {
  connect(post: typeof send): (request: Request) => void;
}

/** Posts a reply to the page. The buffers in `transfer` are moved, not copied. */
function send(reply: Reply | string, transfer: ArrayBuffer[] = []): void {
  self.postMessage(reply, { transfer });
}

function crash(what: string, error: unknown): void {
  console.error(error);
  const cause = messageOf(error).trim().split("\n").at(-1); // The last line of a traceback.
  send({ type: "crash", message: `${what} (${cause}). Reload the page to try again.` });
}

async function start(): Promise<void> {
  const pyodide = await startPython(import.meta.url, (done, total) =>
    send({ type: "progress", id: START, stage: "python", done, total }),
  );
  const receive = (pyodide.pyimport("rwkv_web.bridge") as BridgeModule).connect(send);
  self.onmessage = ({ data }: MessageEvent<Request>) => receive(data);
  send({ type: "result", id: START });
}

/** Reports a fatal error of Pyodide. Python's ordinary exceptions are sent as replies instead. */
function onUncaught(error?: { pyodide_fatal_error?: boolean }): void {
  if (error?.pyodide_fatal_error) crash("Python has crashed", error);
}

self.addEventListener("error", (event) => onUncaught(event.error));
self.addEventListener("unhandledrejection", (event) => onUncaught(event.reason));
start().catch((error: unknown) => crash("Python could not start", error));
