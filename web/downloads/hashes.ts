// SHA-256 hashes: of files at hand, of stored items, and of files that stay on their server.
import type { Item, ItemFile } from "./item.js";
import { storedFiles, updateItem } from "./storage/records.js";
import { runJob } from "./transfer/run-job.js";

export async function sha256(file: File): Promise<string> {
  const { files } = await runJob({ type: "hash", file });
  return files[0]!.sha256!;
}

/** A complete item's files, each with its hash. These are recorded, so a file is read for it once. */
export async function hashedFiles(item: Item): Promise<ItemFile[]> {
  const stored = await storedFiles(item.id, item.name);
  const files: ItemFile[] = [];
  for (const [index, file] of item.files.entries()) {
    files.push({ ...file, sha256: file.sha256 ?? (await sha256(stored[index]!)) });
  }
  await updateItem(item.id, { files }).catch(() => undefined);
  return files;
}

/**
 * Checks the published hashes of files that cannot be stored, and will be read from their server.
 * Ranges come in any order and cannot be hashed, so this costs one more transfer of each file.
 */
export async function verifyOnServer(
  files: readonly ItemFile[],
  onProgress?: (done: number) => void,
  signal?: AbortSignal,
): Promise<void> {
  const withHash = files.filter((file) => file.sha256);
  if (withHash.length === 0) return;
  await runJob(
    { type: "verify", files: withHash },
    (event) => {
      if (event.type === "progress") onProgress?.(event.done);
    },
    signal,
  );
}
