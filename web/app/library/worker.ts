// Writes and hashes one item's files, off the main thread. The page holds the item's lock.
import { createSHA256 } from "hash-wasm";
import type { Item, ItemFile } from "./item.js";
import { PartialFile } from "./partial-file.js";
import { Problem, type ProblemKind, storageProblem } from "./problem.js";
import { transfer } from "./transfer.js";

export type Order = { item: Item; picked?: readonly Blob[] } | "pause" | Blob; // to hash

export type Report =
  | { type: "progress"; done: number }
  | { type: "described" | "complete"; files: ItemFile[] }
  | { type: "busy"; done: number; seconds: number }
  | { type: "hashed"; sha256: string }
  | { type: "paused" }
  | { type: "failed"; kind: ProblemKind; subject: string };

const REPORT_MILLISECONDS = 200;
const SLICE_BYTES = 8 << 20;
const pause = new AbortController();
const report = (message: Report) => self.postMessage(message);

async function store({ folder, files, repo }: Item, picked?: readonly Blob[]): Promise<void> {
  const { signal } = pause;
  let earlierFiles = 0;
  let reported = 0;
  for (const [index, file] of files.entries()) {
    const target = await PartialFile.open(folder, index, file.sha256 !== undefined);
    const tell = () => report({ type: "progress", done: earlierFiles + target.size });
    let pending: ReturnType<typeof setTimeout> | undefined;
    const onProgress = () => {
      clearTimeout(pending);
      if (performance.now() - reported < REPORT_MILLISECONDS) {
        pending = setTimeout(tell, REPORT_MILLISECONDS);
      } else {
        reported = performance.now();
        tell();
      }
    };
    try {
      if (picked) {
        await copy(picked[index]!, target, file.name, onProgress);
      } else {
        await target.catchUp(signal);
        tell();
        const onDescribed = () => report({ type: "described", files });
        const onWait = (seconds: number) => {
          clearTimeout(pending);
          report({ type: "busy", done: earlierFiles + target.size, seconds });
        };
        const remote = file as ItemFile & { url: string };
        await transfer({
          target,
          file: remote,
          binding: !!repo,
          signal,
          onDescribed,
          onProgress,
          onWait,
        });
      }
    } finally {
      clearTimeout(pending);
      target.close();
    }
    earlierFiles += target.size;
  }
  report({ type: "complete", files });
}

/** In slices, since WebKit's `stream()` reads ahead without limit. */
async function copy(blob: Blob, target: PartialFile, name: string, onProgress: () => void) {
  target.clear();
  while (target.size < blob.size) {
    pause.signal.throwIfAborted();
    const slice = blob.slice(target.size, target.size + SLICE_BYTES);
    const part = await slice.arrayBuffer().catch(() => undefined);
    if (!part?.byteLength) throw new Problem("unreadable", name);
    target.append(new Uint8Array(part));
    onProgress();
  }
}

async function hash(blob: Blob): Promise<void> {
  const hasher = await createSHA256();
  for (let at = 0; at < blob.size; at += SLICE_BYTES) {
    hasher.update(new Uint8Array(await blob.slice(at, at + SLICE_BYTES).arrayBuffer()));
  }
  report({ type: "hashed", sha256: hasher.digest() });
}

self.onmessage = ({ data }: MessageEvent<Order>) => {
  if (data === "pause") return pause.abort();
  (data instanceof Blob ? hash(data) : store(data.item, data.picked)).catch((error: unknown) => {
    if (pause.signal.aborted) return report({ type: "paused" });
    const { kind, subject } = storageProblem(error);
    report({ type: "failed", kind, subject });
  });
};
