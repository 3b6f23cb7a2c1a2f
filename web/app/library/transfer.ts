// Fills one stored file from a URL, going on from where it ends. For the worker only.
import { check, request, served } from "./http.js";
import type { ItemFile } from "./item.js";
import { type PartialFile, sleep } from "./partial-file.js";
import { isProblem, Problem } from "./problem.js";

/** The waits between attempts. An attempt that gets further than any before starts them afresh. */
const RETRY_MILLISECONDS = [300, 1000, 3000, 8000];
/** A server that keeps sending the wrong thing is given up on sooner than a bad connection. */
const RETRIES_AFTER_WRONG_REPLY = 2;
/** In all, with no progress between. Hugging Face counts requests by five minutes. */
const LONGEST_WAIT_SECONDS = 330;
const STALL_MILLISECONDS = 45_000;

export interface Transfer {
  target: PartialFile;
  /** Its `bytes` and `mark` are brought up to date with the server, unless `binding`. */
  file: ItemFile & { url: string };
  binding: boolean;
  signal: AbortSignal;
  onDescribed(): void;
  onProgress(): void;
  /** The server is busy, and has asked for this wait. */
  onWait(seconds: number): void;
}

export async function transfer(job: Transfer): Promise<void> {
  const { target, file, signal } = job;
  if (target.size > (file.bytes ?? Infinity)) target.clear();
  let furthest = target.size;
  let [failures, waited] = [0, 0];
  while (target.size !== file.bytes) {
    try {
      await attempt(job);
    } catch (error) {
      signal.throwIfAborted();
      if (!isProblem(error, "network", "server", "html", "size", "rate")) throw error;
      if (target.size > furthest) [furthest, failures, waited] = [target.size, 0, 0];
      if (error.kind === "rate") {
        const seconds = Number(error.subject);
        if ((waited += seconds) > LONGEST_WAIT_SECONDS) throw error;
        job.onWait(seconds);
        await rest(1000 * seconds, signal);
        continue;
      }
      const wait = RETRY_MILLISECONDS[failures++];
      if (!wait || (error.kind !== "network" && failures > RETRIES_AFTER_WRONG_REPLY)) throw error;
      await rest(wait, signal);
    }
  }
  if (target.sha256() !== file.sha256?.toLowerCase()) {
    target.clear();
    throw new Problem("hash", file.name);
  }
}

function rest(milliseconds: number, signal: AbortSignal): Promise<unknown> {
  const aborted = new Promise((go) => signal.addEventListener("abort", go));
  return Promise.race([sleep(milliseconds), aborted]);
}

async function attempt(job: Transfer): Promise<void> {
  const { target, file, signal } = job;
  const connection = new AbortController();
  const drop = () => connection.abort(new Problem("network", new URL(file.url).host));
  let watchdog = setTimeout(drop, STALL_MILLISECONDS);
  signal.throwIfAborted();
  signal.addEventListener("abort", drop);
  try {
    // Always from the first address: the one that it redirects to is signed, and expires.
    const headers = { Range: `bytes=${target.size}-` };
    const response = await request(file.url, { headers, signal: connection.signal });
    accept(job, response);
    const reader = response.body!.getReader();
    for (;;) {
      const part = await reader.read().catch(drop);
      connection.signal.throwIfAborted();
      if (!part?.value) break;
      if (target.size + part.value.length > (file.bytes ?? Infinity)) {
        target.clear();
        throw new Problem("size", file.name);
      }
      target.append(part.value);
      job.onProgress();
      clearTimeout(watchdog);
      watchdog = setTimeout(drop, STALL_MILLISECONDS);
    }
    file.bytes ??= target.size;
    if (target.size < file.bytes) throw new Problem("network", new URL(file.url).host);
  } finally {
    clearTimeout(watchdog);
    signal.removeEventListener("abort", drop);
    connection.abort();
  }
}

/** Fails unless the body goes at the end of the target, which is emptied if it must start again. */
function accept({ target, file, binding, onDescribed }: Transfer, response: Response): void {
  if (response.status === 416) {
    target.clear();
    throw new Problem("size", file.name);
  }
  check(response, file.name);
  const { start, bytes, mark } = served(response, target.size, binding ? file.bytes : undefined);
  const resized = bytes !== undefined && bytes !== file.bytes;
  if (binding && resized && file.bytes !== undefined) throw new Problem("size", file.name);
  if (start !== 0 && start !== target.size) throw new Problem("size", file.name);

  const replaced = !file.sha256 && (resized || mark !== file.mark);
  if (start === 0 || replaced) target.clear();
  if (resized || replaced) {
    Object.assign(file, { bytes: bytes ?? (binding ? file.bytes : undefined), mark });
    onDescribed();
  }
  if (start !== target.size) throw new Problem("size", file.name);
}
