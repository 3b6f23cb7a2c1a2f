// @vitest-environment node
import { expect, test, vi } from "vitest";
import { Calls, type Handlers } from "../connection.js";
import type { Request } from "../protocol.js";
import { CallLog } from "./call-log.js";

vi.stubGlobal("COPY_LIMITS", { depth: 10, entries: 100 });

/** A caller and its log, with a first session. */
function connected() {
  const log: CallLog = new CallLog((message) => calls.receive(message));
  const calls: Calls = new Calls((request) => log.post(request));
  /** Replaces the session, and gives the requests that the new one gets. */
  function newSession() {
    const requests: Request[] = [];
    log.detach();
    log.attach((request) => requests.push(structuredClone(request)));
    return requests;
  }
  const first = newSession();
  function call<Result>(method: string, handlers: Handlers = {}) {
    const result = calls.call<Result>(method, {}, handlers);
    return { result, id: (first.at(-1) as { id: number }).id };
  }
  return { log, calls, first, newSession, call };
}

test("a stream goes on with its journal, and its reader sees one stream", async () => {
  const { log, call, newSession } = connected();
  const { result, id } = call<AsyncIterable<string>>("chat");
  log.receive({ type: "stream", id });
  log.receive([id, "a", "first"]);
  log.receive([id, "b", "second"]);

  expect(newSession()).toMatchObject([
    { id, resume: { delivered: 2, journal: ["first", "second"] } },
  ]);
  log.receive({ type: "stream", id });
  log.receive([id, "c", "third"]);
  log.receive({ type: "result", id });
  let text = "";
  for await (const chunk of await result) text += chunk;
  expect([text, log.isIdle, newSession()]).toEqual(["abc", true, []]);
});

test("an interruption reaches only the calls before it, and a cancelled call is not made again", async () => {
  const { calls, call, newSession } = connected();
  const aborter = new AbortController();
  const before = call("chat");
  const cancelled = call("chat", { signal: aborter.signal });
  calls.interrupt();
  const after = call("chat");
  aborter.abort();
  await expect(cancelled.result).rejects.toThrow();
  expect(newSession()).toMatchObject([{ id: before.id }, { type: "interrupt" }, { id: after.id }]);
});

test("a run goes on from the last save whose step was reported, and no step is told twice", () => {
  const { log, call, newSession } = connected();
  const steps: number[] = [];
  const stopper = new AbortController();
  const { id } = call("tune", { onStep: ({ step }) => steps.push(step), stop: stopper.signal });
  const emit = (name: "onStep" | "onSave", value: unknown) =>
    log.receive({ type: "event", id, name, value: value as never });
  emit("onSave", Uint8Array.of(1));
  emit("onStep", { step: 1 });
  emit("onStep", { step: 2 });
  emit("onSave", Uint8Array.of(3));
  stopper.abort();

  const [again, stop] = newSession();
  const { options } = again as Extract<Request, { type: "call" }>;
  expect([...(options.get("resume") as Uint8Array), options.get("sendSaves")]).toEqual([1, true]);
  expect(stop).toEqual({ type: "stop", id });
  emit("onStep", { step: 2 });
  emit("onStep", { step: 3 });
  expect(steps).toEqual([1, 2, 3]);
});

test("a file that is half written fails, and one that has not begun is written again", async () => {
  const { log, call, newSession } = connected();
  const write = async () => {};
  const [begun, waiting] = [call("save", { write }), call("save", { write })];
  log.receive({ type: "write", id: begun.id, bytes: Uint8Array.of(1) });
  expect(newSession()).toMatchObject([{ id: waiting.id }]);
  await expect(begun.result).rejects.toMatchObject({ code: "file" });
});

test("a stream that nobody reads does not hold up a change", async () => {
  const { log, call, first } = connected();
  const { id } = call("chat");
  log.receive({ type: "stream", id });
  log.receive([id, "unread", "[]"]);
  log.receive({ type: "pause", id });
  expect(first).toHaveLength(1);
  log.stopWaitingForReaders();
  log.receive({ type: "pause", id });
  expect(first.slice(1)).toEqual([
    { type: "go-on", id },
    { type: "go-on", id },
  ]);
  const ended = log.untilEnded();
  log.receive({ type: "result", id });
  await ended;
});
