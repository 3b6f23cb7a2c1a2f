// download-worker.js: fetches, copies and hashes files. Whoever starts it holds the item's lock.
import { DownloadError, storageError } from "../errors.js";
import type { ItemFile } from "../item.js";
import { fetchFile, type RemoteFile } from "./fetch-file.js";
import type { HashJob, Job, StoreJob, VerifyJob, WorkerReply, WorkerRequest } from "./protocol.js";
import { FileSink, openHashingSink, type Sink, SLICE_BYTES } from "./sinks.js";

const PROGRESS_INTERVAL_MILLISECONDS = 200;

const aborter = new AbortController();
const { signal } = aborter;

function send(reply: WorkerReply): void {
  self.postMessage(reply);
}

/** Reports the bytes of all of a job's files, a few times a second. */
class ProgressReporter {
  #earlierFiles = 0;
  #done = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #lastSent = -Infinity;

  /** `bytes` have arrived of the current file. The last figure is always sent, if a little later. */
  update(bytes: number): void {
    this.#done = this.#earlierFiles + bytes;
    clearTimeout(this.#timer);
    const wait = this.#lastSent + PROGRESS_INTERVAL_MILLISECONDS - performance.now();
    if (wait > 0) this.#timer = setTimeout(() => this.#send(), wait);
    else this.#send();
  }

  rateLimited(seconds: number): void {
    clearTimeout(this.#timer);
    send({ type: "rate-limited", done: this.#done, seconds });
  }

  finishFile(bytes: number): void {
    this.#earlierFiles += bytes;
  }

  #send(): void {
    this.#lastSent = performance.now();
    send({ type: "progress", done: this.#done });
  }
}

const progress = new ProgressReporter();

async function store({ item, localFiles }: StoreJob): Promise<ItemFile[]> {
  const files = [...item.files];
  for (const [index, file] of item.files.entries()) {
    const onChange = (changed: ItemFile) => {
      files[index] = changed;
      send({ type: "files-changed", files });
    };
    const sink = await FileSink.open(item.folder, index, file.sha256 !== undefined, signal);
    try {
      const localFile = localFiles[index];
      if (localFile && (await copyAndCheck(localFile, file, sink))) {
        files[index] = { ...file, bytes: sink.size };
      } else {
        const hasFixedSize = item.repo !== undefined || file.sha256 !== undefined;
        files[index] = await fetchAndCheck(file, sink, hasFixedSize, onChange);
      }
    } finally {
      sink.close();
    }
    progress.finishFile(sink.size);
  }
  return files;
}

async function verify({ files }: VerifyJob): Promise<ItemFile[]> {
  for (const file of files) {
    const sink = await openHashingSink();
    await fetchAndCheck(file, sink, true, () => undefined);
    progress.finishFile(sink.size);
  }
  return [...files];
}

async function hash({ file }: HashJob): Promise<ItemFile[]> {
  const sink = await openHashingSink();
  await copy(file, file.name, sink);
  return [{ name: file.name, bytes: sink.size, sha256: sink.digest() }];
}

async function fetchAndCheck(
  file: ItemFile,
  sink: Sink,
  hasFixedSize: boolean,
  onChange: (file: ItemFile) => void,
): Promise<ItemFile> {
  if (!file.url) throw new DownloadError("unreadable", { file: file.name });
  progress.update(sink.size);
  const fetched = await fetchFile(file as RemoteFile, sink, {
    hasFixedSize,
    signal,
    onChange,
    onProgress: () => progress.update(sink.size),
    onWait: (seconds) => progress.rateLimited(seconds),
  });
  if (!passesHash(file, sink)) throw new DownloadError("wrong-hash", { file: file.name });
  return fetched;
}

/** Says whether the copy has the file's hash. If not, the server's file is the one to go by. */
async function copyAndCheck(localFile: Blob, file: ItemFile, sink: Sink): Promise<boolean> {
  await copy(localFile, file.name, sink);
  return passesHash(file, sink);
}

/** Empties the sink if it does not have the file's hash. A file without one always passes. */
function passesHash(file: ItemFile, sink: Sink): boolean {
  if (sink.digest() === file.sha256?.toLowerCase()) return true;
  sink.clear();
  return false;
}

async function copy(blob: Blob, name: string, sink: Sink): Promise<void> {
  sink.clear();
  while (sink.size < blob.size) {
    signal.throwIfAborted();
    const slice = blob.slice(sink.size, sink.size + SLICE_BYTES);
    const bytes = await slice.arrayBuffer().catch(() => undefined);
    if (!bytes?.byteLength) throw new DownloadError("unreadable", { file: name });
    sink.append(new Uint8Array(bytes));
    progress.update(sink.size);
  }
}

function carryOut(job: Job): Promise<ItemFile[]> {
  switch (job.type) {
    case "store":
      return store(job);
    case "verify":
      return verify(job);
    case "hash":
      return hash(job);
  }
}

function sendFailure(error: unknown): void {
  if (signal.aborted) return send({ type: "aborted" });
  const { reason, details } = storageError(error);
  send({ type: "failed", reason, details });
}

self.onmessage = ({ data: request }: MessageEvent<WorkerRequest>) => {
  if (request.type === "abort") aborter.abort();
  else carryOut(request).then((files) => send({ type: "done", files }), sendFailure);
};
