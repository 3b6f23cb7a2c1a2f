// The worker: starts Python, then hands it every request.
import { messageOf } from "./errors.js";
import { type Reply, type Request, START } from "./protocol.js";
import { startPython } from "./python.js";

/** `py/rwkv_web/bridge.py` */
interface BridgeModule {
  connect(post: typeof send): (request: Request) => void;
}

/** The arrays in a result are fresh copies, so their buffers are moved, not copied again. */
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
  // Python's own exceptions become replies. One that escapes may have ended the interpreter.
  function checkAlive(error: unknown) {
    try {
      pyodide.runPython("pass");
    } catch {
      crash("Python has crashed", error);
    }
  }
  self.addEventListener("error", (event) => checkAlive(event.error));
  self.addEventListener("unhandledrejection", (event) => checkAlive(event.reason));
  send({ type: "result", id: START });
}

start().catch((error: unknown) => crash("Python could not start", error));
