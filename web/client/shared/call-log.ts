// The calls that a tab has made on a shared model, with all that another worker needs to finish them.
import { RwkvError } from "../errors.js";
import type { Chunk, Reply, Request, Resume } from "../protocol.js";
import type { TuneStep } from "../rwkv-web.js";

type CallRequest = Extract<Request, { type: "call" }>;

interface Entry {
  request: CallRequest & { resume: Resume };
  ended: PromiseWithResolvers<void>;
  isStreaming: boolean;
  isInterrupted: boolean;
  isStopped: boolean;
  hasWritten: boolean;
  /** Whether a long stream may go on while its chunks are unread. */
  ignoresReader: boolean;
  /** Of a tuning run: the last step that the caller was told of. */
  lastStep: number;
  /** Its progress comes just before the report of the step that it includes. */
  newSave?: Uint8Array;
}

/** Stands between `Calls` and a session, so that the session can be replaced under it. */
export class CallLog {
  readonly #entries = new Map<number, Entry>();
  #send?: (request: Request) => void;

  constructor(private readonly deliver: (message: Reply | Chunk) => void) {}

  get isIdle(): boolean {
    return this.#entries.size === 0;
  }

  /** Takes a request from the caller. Without a session, it waits for the next. */
  post(request: Request): void {
    if (request.type === "call") {
      const entry = newEntry(request);
      this.#send?.(entry.request);
      this.#entries.set(request.id, entry);
      return;
    }
    this.#send?.(request);
    if (request.type === "interrupt") {
      for (const entry of this.#entries.values()) entry.isInterrupted = true;
    } else if (request.type === "cancel") {
      this.#forget(request.id);
    } else if (request.type === "stop") {
      const entry = this.#entries.get(request.id);
      if (entry) entry.isStopped = true;
    }
  }

  /** Takes a message from the session. What the caller has had from an earlier one is left out. */
  receive(message: Reply | Chunk): void {
    if (Array.isArray(message)) {
      const [id, , entries] = message;
      const resume = this.#entries.get(id)?.request.resume;
      if (!resume) return;
      resume.delivered++;
      resume.journal.push(entries!);
      return this.deliver(message);
    }
    if (message.type === "info") return this.deliver(message);
    const entry = this.#entries.get(message.id);
    if (entry && this.#note(entry, message)) this.deliver(message);
  }

  /** Sends every unfinished call to a new session, in the order in which they were made. */
  attach(send: (request: Request) => void): void {
    this.#send = send;
    const entries = [...this.#entries.values()];
    const lastInterrupted = entries.findLast((entry) => entry.isInterrupted);
    for (const entry of entries) {
      send(entry.request);
      if (entry.isStopped) send({ type: "stop", id: entry.request.id });
      if (entry === lastInterrupted) send({ type: "interrupt" });
    }
  }

  /** Notes that the session has ended. A file that is half written cannot be taken back. */
  detach(): void {
    this.#send = undefined;
    const message = "The tab that held the model went away while this file was written. Try again.";
    for (const entry of this.#entries.values()) {
      if (entry.hasWritten) this.#fail(entry, new RwkvError("file", message));
    }
  }

  failAll(error: RwkvError): void {
    for (const entry of this.#entries.values()) this.#fail(entry, error);
  }

  /** Resolves once the calls that have been made so far have ended. */
  async untilEnded(): Promise<void> {
    await Promise.all([...this.#entries.values()].map(({ ended }) => ended.promise));
  }

  /** Lets the streams so far run to their ends. A change waits for them, and they may never be read. */
  stopWaitingForReaders(): void {
    for (const [id, entry] of this.#entries) {
      entry.ignoresReader = true;
      if (entry.isStreaming) this.#send?.({ type: "go-on", id });
    }
  }

  /** Records what a reply means for a later session, and says whether the caller should get it. */
  #note(entry: Entry, reply: Extract<Reply, { id: number }>): boolean {
    switch (reply.type) {
      case "result":
      case "error":
        this.#forget(reply.id);
        return true;
      case "stream": {
        const isNew = !entry.isStreaming;
        entry.isStreaming = true;
        return isNew;
      }
      case "pause":
        if (entry.ignoresReader) this.#send?.({ type: "go-on", id: reply.id });
        return !entry.ignoresReader;
      case "write":
        entry.hasWritten = true;
        return true;
      case "event":
        return noteTuning(entry, reply.name, reply.value);
      default:
        return true;
    }
  }

  #fail({ request: { id } }: Entry, { code, message, reason, details, parts }: RwkvError): void {
    this.#forget(id);
    this.deliver({ type: "error", id, code, message, fields: { reason, details, parts } });
  }

  #forget(id: number): void {
    this.#entries.get(id)?.ended.resolve();
    this.#entries.delete(id);
  }
}

function newEntry(request: CallRequest): Entry {
  if (request.method === "tune") request.options.set("sendSaves", true);
  return {
    request: { ...request, resume: { delivered: 0, journal: [] } },
    ended: Promise.withResolvers(),
    isStreaming: false,
    isInterrupted: false,
    isStopped: false,
    hasWritten: false,
    ignoresReader: false,
    lastStep: 0,
  };
}

/** A run goes on from its last save. The steps since then are taken again, and not reported. */
function noteTuning(entry: Entry, event: "onStep" | "onSave", value: unknown): boolean {
  if (event === "onSave") {
    entry.newSave = (value as Uint8Array).slice(); // The caller may transfer the one that it gets.
    return true;
  }
  if (entry.newSave) entry.request.options.set("resume", entry.newSave);
  const { step } = value as TuneStep;
  if (step <= entry.lastStep) return false;
  entry.lastStep = step;
  return true;
}
