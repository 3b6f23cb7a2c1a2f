// The hashes of stored files, for those that came without one.
import { WORKER } from "./downloads.js";
import type { Item, ItemFile } from "./item.js";
import { Problem } from "./problem.js";
import { filesOf, updateItem } from "./store.js";
import type { Order, Report } from "./worker.js";

/** They are recorded, so each file is read for it once. */
export async function hashedFiles(item: Item): Promise<ItemFile[]> {
  const [stored, files] = [await filesOf(item.id, item.name), [...item.files]];
  for (const [index, file] of files.entries()) {
    if (!file.sha256) files[index] = { ...file, sha256: await sha256(stored[index]!) };
  }
  await updateItem(item.id, { files }).catch(() => undefined);
  return files;
}

export function sha256(file: File): Promise<string> {
  const worker = new Worker(WORKER, { type: "module", name: "rwkv-web hash" });
  return new Promise<string>((resolve, reject) => {
    const fail = (worker.onerror = () => reject(new Problem("unreadable", file.name)));
    worker.onmessage = ({ data }: MessageEvent<Report>) =>
      data.type === "hashed" ? resolve(data.sha256) : fail();
    worker.postMessage(file satisfies Order);
  }).finally(() => worker.terminate());
}
