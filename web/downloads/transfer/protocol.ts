// The messages to and from the download worker. A worker does one job, and is then ended.
import type { DownloadError } from "../errors.js";
import type { Item, ItemFile } from "../item.js";

/** `localFiles` has, by index, the files that are at hand and need only be copied. */
export interface StoreJob {
  type: "store";
  item: Item;
  localFiles: readonly (Blob | undefined)[];
}

/** Fetches the files to check their hashes, and stores nothing. */
export interface VerifyJob {
  type: "verify";
  files: readonly ItemFile[];
}

export interface HashJob {
  type: "hash";
  file: File;
}

export type Job = StoreJob | VerifyJob | HashJob;

/** What happens during a job. `done` counts the bytes of all its files. */
export type JobEvent =
  | { type: "progress"; done: number }
  | { type: "rate-limited"; done: number; seconds: number }
  /** The server has other sizes or ETags than the record. */
  | { type: "files-changed"; files: ItemFile[] };

export interface JobResult {
  /** The files as they were stored or hashed. */
  files: ItemFile[];
}

export type WorkerRequest = Job | { type: "abort" };

export type WorkerReply =
  | JobEvent
  | ({ type: "done" } & JobResult)
  | { type: "aborted" }
  | ({ type: "failed" } & Pick<DownloadError, "reason" | "details">);
