// Runs one job in a download worker, which keeps writing and hashing off the caller's thread.
import { DownloadError, networkError } from "../errors.js";
import type { Job, JobEvent, JobResult, WorkerReply, WorkerRequest } from "./protocol.js";

const WORKER_URL = new URL("download-worker.js", import.meta.url);

/** An abort rejects only once the worker has closed its file, so that the next one can open it. */
export async function runJob(
  job: Job,
  onEvent?: (event: JobEvent) => void,
  signal?: AbortSignal,
): Promise<JobResult> {
  signal?.throwIfAborted();
  const worker = new Worker(WORKER_URL, { type: "module", name: "rwkv-web download" });
  const send = (request: WorkerRequest) => worker.postMessage(request);
  const abort = () => send({ type: "abort" });
  signal?.addEventListener("abort", abort);
  try {
    return await new Promise<JobResult>((resolve, reject) => {
      worker.onerror = () => reject(networkError(WORKER_URL.href));
      worker.onmessage = ({ data: reply }: MessageEvent<WorkerReply>) => {
        if (reply.type === "done") resolve(reply);
        else if (reply.type === "aborted") reject(signal?.reason);
        else if (reply.type === "failed") reject(new DownloadError(reply.reason, reply.details));
        else onEvent?.(reply);
      };
      send(job);
    });
  } finally {
    signal?.removeEventListener("abort", abort);
    worker.terminate();
  }
}
