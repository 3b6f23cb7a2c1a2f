// The progress and the failures of fetching Python itself.
import { messageOf } from "./errors.js";

export type OnProgress = (done: number, total: number) => void;

/**
 * Counts the bytes that `work` fetches, and fails if a download does. Pyodide has no progress
 * callback and waits for ever on a missing file, so this stands in for `fetch` meanwhile.
 */
export async function watchDownloads<Result>(
  totalBytes: number,
  onProgress: OnProgress,
  work: () => Promise<Result>,
): Promise<Result> {
  const realFetch = globalThis.fetch;
  let done = 0;
  const counting: Promise<void>[] = [];

  async function count(download: Promise<Response>) {
    const response = await download;
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    if (response.headers.get("Content-Type")?.startsWith("text/html")) {
      throw new Error("the server answered with a web page");
    }
    // Reading a clone leaves the original to the browser's cache of compiled WebAssembly.
    const reader = response.clone().body?.getReader();
    while (reader) {
      const { value: bytes } = await reader.read();
      if (!bytes) return;
      done += bytes.length;
      onProgress(Math.min(done, totalBytes), totalBytes);
    }
  }

  try {
    onProgress(0, totalBytes);
    return await new Promise<Result>((resolve, reject) => {
      globalThis.fetch = (input, init) => {
        const download = realFetch(input, init);
        const url = input instanceof Request ? input.url : String(input);
        const fail = (error: unknown) => reject(new Error(`${url}: ${messageOf(error)}`));
        counting.push(count(download).catch(fail));
        return download;
      };
      work().then((result) => Promise.all(counting).then(() => resolve(result)), reject);
    });
  } finally {
    globalThis.fetch = realFetch;
  }
}
