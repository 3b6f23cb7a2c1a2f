// The worker: starts Python, then hands it every request.
import { messageOf } from "./errors.js";
import { type Crash, type LeaderRequest, type Reply, type Request, START } from "./protocol.js";
import { startPython } from "./python.js";
import { answerPings } from "./shared/election-channel.js";
import { type Bridge, type Post, Sessions } from "./shared/sessions.js";

/** `py/rwkv_web/bridge/` */
interface BridgeModule {
  connect(post: Post): Bridge;
  connect_session(main: Bridge, post: Post): Bridge;
}

/** Set once Python has started. Until then the page sends only `answer-pings`. */
let python: { bridge: Bridge; sessions: Sessions } | undefined;
let stopAnsweringPings: (() => void) | undefined;

/** Posts a reply to the page. The buffers in `transfer` are moved, not copied. */
function send(reply: Reply | Crash | string, transfer: ArrayBuffer[] = []): void {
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
  const module = pyodide.pyimport("rwkv_web.bridge") as BridgeModule;
  const bridge = module.connect(send);
  python = { bridge, sessions: new Sessions((post) => module.connect_session(bridge, post)) };
  send({ type: "result", id: START });
}

function receive(request: Request | LeaderRequest): void {
  switch (request.type) {
    case "answer-pings":
      stopAnsweringPings?.();
      if (request.channel) stopAnsweringPings = answerPings(request.channel, request.leader);
      return;
    case "admit":
      return python?.sessions.admit(request.session, request.port);
    case "dismiss":
      return python?.sessions.dismiss(request.session);
    default:
      return python?.bridge.receive(request);
  }
}

/** Reports a fatal error of Pyodide. Python's ordinary exceptions are sent as replies instead. */
function onUncaught(error?: { pyodide_fatal_error?: boolean }): void {
  if (error?.pyodide_fatal_error) crash("Python has crashed", error);
}

self.onmessage = ({ data }: MessageEvent<Request | LeaderRequest>) => receive(data);
self.addEventListener("error", (event) => onUncaught(event.error));
self.addEventListener("unhandledrejection", (event) => onUncaught(event.reason));
start().catch((error: unknown) => crash("Python could not start", error));
