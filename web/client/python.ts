// Starts Pyodide with NumPy and the engine, fetching everything at once.
import { unzipSync } from "fflate";
import { loadPyodide, type Lockfile, type PyodideAPI } from "pyodide";
import * as replay from "../../py/rwkv_web/backends/webgpu/device/replay.js";
import { importLibrary } from "./downloads.js";
import { type OnProgress, watchDownloads } from "./runtime-progress.js";
import { scheduleCallback } from "./scheduler.js";
import { DirectReader } from "./stored-files.js";
import { threadsOf } from "./threads.js";

/** Filled in by the build: the wheels' paths, the size of all downloads, and the lock file. */
declare const RUNTIME: { wheels: string[]; bytes: number; lock: Lockfile };

/**
 * A Python that can import the engine.
 * @param site the URL of any file at the site's root
 */
export async function startPython(site: string, onProgress: OnProgress): Promise<PyodideAPI> {
  // Hides JSPI, with which Pyodide would run every task on a stack of its own. Nothing here needs
  // that, and in Chromium it holds on to memory and is reported to crash tabs: see
  // pyodide/pyodide#5702 and #6106.
  Reflect.deleteProperty(WebAssembly, "Suspending");
  const [pyodide, ...wheels] = await watchDownloads(RUNTIME.bytes, onProgress, () =>
    Promise.all([
      loadPyodide({ indexURL: new URL("pyodide/", site).href, lockFileContents: RUNTIME.lock }),
      ...RUNTIME.wheels.map((name) => fetchWheel(new URL(name, site))),
    ]),
  );
  for (const wheel of wheels) install(pyodide, wheel);
  pyodide.pyimport("pyodide.webloop").scheduleCallback = scheduleCallback;
  // Otherwise Python would import replay.js from a blob URL, which a security policy may forbid.
  pyodide.registerJsModule("rwkv_web_replay", { ...replay });
  pyodide.registerJsModule("rwkv_web_threads", threadsOf(site));
  pyodide.registerJsModule("rwkv_web_stored_files", { DirectReader });
  pyodide.registerJsModule("rwkv_web_downloads", {
    importLibrary: () => importLibrary(new URL("rwkv-web-library.js", site)),
  });
  return pyodide;
}

/** Writes a wheel's files. `loadPackage` would unzip in Python, and compile unused extensions. */
function install(pyodide: PyodideAPI, wheel: Record<string, Uint8Array>): void {
  const sitePackages = pyodide.runPython("import site; site.getsitepackages()[0]") as string;
  // Each folder once, since making one that exists costs more than writing a file.
  const folders = new Set(
    Object.keys(wheel).map((name) => name.slice(0, name.lastIndexOf("/") + 1)),
  );
  for (const folder of folders) pyodide.FS.mkdirTree(`${sitePackages}/${folder}`);
  for (const [name, bytes] of Object.entries(wheel)) {
    pyodide.FS.writeFile(`${sitePackages}/${name}`, bytes, { canOwn: true });
  }
}

/** A wheel's files, by their paths. */
async function fetchWheel(url: URL): Promise<Record<string, Uint8Array>> {
  const response = await fetch(url);
  return unzipSync(new Uint8Array(await response.arrayBuffer()));
}
