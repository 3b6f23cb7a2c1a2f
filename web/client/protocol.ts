// Everything that passes between the client and its worker. `py/rwkv_web/bridge/` lists the
// methods, and writes most of the replies.
import type { EngineInfo, ErrorCode, ErrorFields, Progress } from "./rwkv-web.js";

/** The id of the reply that the worker sends, with no request, once Python has started. */
export const START = 0;

export type Request =
  | { type: "call"; id: number; method: string; options: Map<string, unknown>; resume?: Resume }
  | { type: "cancel"; id: number }
  /** Ends a tuning run early, with its result so far. */
  | { type: "stop"; id: number }
  | { type: "interrupt" }
  /** The answer to a `write`, once its bytes are written, or to a `pause` or a `commit`. */
  | { type: "go-on"; id: number };

export type Reply =
  | { type: "result"; id: number; value?: unknown }
  | { type: "error"; id: number; code: ErrorCode; message: string; fields?: ErrorFields }
  | ({ type: "progress"; id: number } & Progress)
  | { type: "event"; id: number; name: "onStep" | "onSave"; value: never }
  /** The request was accepted and is answered in chunks, up to a `result` or an `error`. */
  | { type: "stream"; id: number }
  /** A long stream waits until the chunks so far have been read. */
  | { type: "pause"; id: number }
  | { type: "write"; id: number; bytes: Uint8Array<ArrayBuffer> }
  /** A change, such as a load, is ready to take effect. After `go-on` it cannot be aborted. */
  | { type: "commit"; id: number }
  | { type: "info"; info: EngineInfo | null };

/** The worker's last message. */
export interface Crash {
  type: "crash";
  message: string;
}

/** What the tab that holds a shared model tells its worker. See `shared/leader.ts`. */
export type LeaderRequest =
  /** Answer pings on this election channel or, without one, stop answering. */
  | { type: "answer-pings"; channel?: string; leader?: string }
  /** Open a session, on the port or else on the broadcast channel of that name. */
  | { type: "admit"; session: string; port?: MessagePort }
  | { type: "dismiss"; session: string };

/** What a stream has delivered so far. With it, the chunks that follow come with journal entries. */
export interface Resume {
  delivered: number;
  journal: string[];
}

/** A chunk of a stream. One is sent for each token, so it travels cheaply, as JSON text. */
export type Chunk = [id: number, chunk: unknown, journalEntries?: string];

/** A message from Python, as it was before it was posted. */
export function decode<Other>(data: Other | string): Other | Chunk {
  return typeof data === "string" ? (JSON.parse(data) as Chunk) : data;
}
