// @vitest-environment node
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { fetchFile, type RemoteFile } from "./fetch-file.js";
import { Sink } from "./sinks.js";

const TEXT = "0123456789";
const FILE: RemoteFile = { name: "a", url: "https://host/a", bytes: TEXT.length, mark: "first" };

class TextSink extends Sink {
  text = "";

  override append(bytes: Uint8Array): void {
    this.text += new TextDecoder().decode(bytes);
    super.append(bytes);
  }

  override clear(): void {
    this.text = "";
    super.clear();
  }
}

/** Answers a request for the bytes from `start` on. */
type Answer = (start: number) => Response;

/** The rest of the file, or with `stop` a connection that ends there. */
function rest({ text = TEXT, etag = "first", stop = TEXT.length, status = 206 } = {}): Answer {
  return (start) => {
    const range = `bytes ${start}-${text.length - 1}/${text.length}`;
    const headers = { "Content-Range": range, ETag: etag };
    return new Response(text.slice(start, stop), { status, headers });
  };
}

const refusal =
  (status: number, headers = {}): Answer =>
  () =>
    new Response("", { status, headers });

/** Downloads from a server that gives these answers in turn, and then the last one for ever. */
async function downloadFrom(answers: Answer[], hasFixedSize = false) {
  const starts: number[] = [];
  vi.stubGlobal("fetch", async (_: string, { headers }: { headers: { Range: string } }) => {
    const answer = answers[starts.length] ?? answers.at(-1)!;
    starts.push(parseInt(headers.Range.slice("bytes=".length)));
    return answer(starts.at(-1)!);
  });
  const sink = new TextSink();
  const waits: number[] = [];
  const outcome = fetchFile(FILE, sink, {
    hasFixedSize,
    signal: new AbortController().signal,
    onProgress: () => undefined,
    onChange: () => undefined,
    onWait: (seconds) => waits.push(seconds),
  }).then(
    () => sink.text,
    (error) => error.reason,
  );
  await vi.runAllTimersAsync();
  return { outcome: await outcome, starts, waits };
}

beforeEach(() => void vi.useFakeTimers());
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllGlobals();
});

test("a dropped connection goes on inside the file, also with ModelScope's status", async () => {
  const answers = [rest({ stop: 4 }), rest({ stop: 7, status: 200 }), rest()];
  expect(await downloadFrom(answers)).toMatchObject({ outcome: TEXT, starts: [0, 4, 7] });
});

test("a connection that gets no further is tried five times", async () => {
  const { outcome, starts } = await downloadFrom([rest({ stop: 4 })]);
  expect([outcome, starts]).toEqual(["network", [0, 4, 4, 4, 4]]);
});

test("progress starts the count again, so five drops need not end a download", async () => {
  const drops = [0, 5, 5, 5, 5].map((stop) => rest({ stop }));
  expect(await downloadFrom([...drops, rest()])).toMatchObject({ outcome: TEXT });
});

test("a failing server is tried three times, and a missing file once", async () => {
  expect(await downloadFrom([refusal(503)])).toMatchObject({
    outcome: "server",
    starts: [0, 0, 0],
  });
  expect(await downloadFrom([refusal(404)])).toMatchObject({ outcome: "not-found", starts: [0] });
});

test("a server that ignores Range starts the file again", async () => {
  const whole = () => new Response(TEXT, { headers: { ETag: "first" } });
  expect(await downloadFrom([rest({ stop: 4 }), whole])).toMatchObject({ outcome: TEXT });
});

test("a file that is replaced in mid-download is not spliced", async () => {
  const answers = [rest({ stop: 4 }), rest({ text: "abcdefghij", etag: "second" })];
  expect(await downloadFrom(answers)).toMatchObject({ outcome: "abcdefghij", starts: [0, 4, 0] });
});

test("a half-uploaded file is refused if its size was stated", async () => {
  const half = [rest({ text: "01234" })];
  expect(await downloadFrom(half, true)).toMatchObject({ outcome: "wrong-size" });
});

test("a web page in mid-download is passed over", async () => {
  const page = refusal(200, { "Content-Type": "text/html" });
  expect(await downloadFrom([rest({ stop: 4 }), page, rest()])).toMatchObject({ outcome: TEXT });
});

test("a busy server is waited for as long as it asks, up to 330 seconds", async () => {
  const busy = refusal(429, { RateLimit: '"resolvers";r=0;t=150' });
  expect(await downloadFrom([busy, refusal(429), rest()])).toMatchObject({
    outcome: TEXT,
    waits: [150, 60],
  });
  expect(await downloadFrom([busy])).toMatchObject({ outcome: "rate-limited", waits: [150, 150] });
});
