// Starts Pyodide with NumPy and the engine, fetching everything at once.
import { unzipSync } from "fflate";
import { loadPyodide, type Lockfile, type PyodideAPI } from "pyodide";
import * as replay from "../../py/rwkv_web/backends/webgpu/device/replay.js";
import { importLibrary } from "./downloads.js";
import { messageOf } from "./errors.js";
import { scheduleCallback } from "./scheduling.js";
import { threadsOf } from "./threads.js";

/** Filled in by the build: the wheels' paths, the size of all downloads, and the lock file. */
declare const RUNTIME: { wheels: string[]; bytes: number; lock: Lockfile };

type OnProgress = (done: number, total: number) => void;

/** @param site the URL of any file at the site's root */
export async function startPython(site: string, onProgress: OnProgress): Promise<PyodideAPI> {
  // Pyodide would run every task on a stack of its own. Nothing here needs that, and in Chromium
  // it holds on to memory and is reported to crash tabs: pyodide/pyodide#5702 and #6106.
  Reflect.deleteProperty(WebAssembly, "Suspending");
  const [pyodide, ...wheels] = await watchDownloads(onProgress, () =>
    Promise.all([
      loadPyodide({ indexURL: new URL("pyodide/", site).href, lockFileContents: RUNTIME.lock }),
      ...RUNTIME.wheels.map((name) => fetchWheel(new URL(name, site))),
    ]),
  );
  // `loadPackage` would unzip in Python and compile every extension module, imported or not.
  const sitePackages = pyodide.runPython("import site; site.getsitepackages()[0]") as string;
  for (const [name, bytes] of wheels.flatMap((files) => Object.entries(files))) {
    const path = `${sitePackages}/${name}`;
    pyodide.FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    pyodide.FS.writeFile(path, bytes, { canOwn: true });
  }
  pyodide.pyimport("pyodide.webloop").scheduleCallback = scheduleCallback;
  // Bundled here, Python need not import it from a blob, which a security policy may forbid.
  pyodide.registerJsModule("rwkv_web_replay", { ...replay });
  pyodide.registerJsModule("rwkv_web_threads", threadsOf(site));
  pyodide.registerJsModule("rwkv_web_downloads", {
    importLibrary: () => importLibrary(new URL("rwkv-web-library.js", site)),
  });
  return pyodide;
}

async function fetchWheel(url: URL): Promise<Record<string, Uint8Array>> {
  const response = await fetch(url);
  return unzipSync(new Uint8Array(await response.arrayBuffer()));
}

/**
 * Counts the bytes that `work` fetches, and fails if a download does. Pyodide has no progress
 * callback and waits for ever on a missing file, so this stands in for `fetch` meanwhile.
 */
async function watchDownloads<Result>(onProgress: OnProgress, work: () => Promise<Result>) {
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
    for (let part = await reader?.read(); part?.value; part = await reader?.read()) {
      done += part.value.length;
      onProgress(Math.min(done, RUNTIME.bytes), RUNTIME.bytes);
    }
  }

  try {
    onProgress(0, RUNTIME.bytes);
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
