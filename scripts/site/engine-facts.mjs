// Asks the engine for the limits and defaults that the page shows, as they are in a browser.
import { unzipSync } from "fflate";
import { getPyodide } from "./bytecode.mjs";
import { ENGINE_WHEEL } from "./engine-wheel.mjs";
import { cached, read } from "./files.mjs";
import { COMPILED_STDLIB, NUMPY_WHEEL } from "./runtime.mjs";

/**
 * The engine's limits and defaults as JSON, in the shape that `web/app/session/facts.ts` declares.
 * @param {import("./files.mjs").Site} site
 */
export async function engineFacts(site) {
  const script = read("scripts/site/engine_facts.py").toString();
  const wheels = [NUMPY_WHEEL, ENGINE_WHEEL].flatMap((name) => site.get(name) ?? []);
  const json = await cached("facts", [script, ...wheels], async () => {
    const pyodide = await getPyodide(COMPILED_STDLIB);
    const folder = pyodide.runPython("import site; site.getsitepackages()[0]");
    for (const [name, bytes] of wheels.flatMap((wheel) => Object.entries(unzipSync(wheel)))) {
      const path = `${folder}/${name}`;
      pyodide.FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
      pyodide.FS.writeFile(path, bytes);
    }
    pyodide.runPython("import importlib; importlib.invalidate_caches()");
    return Buffer.from(pyodide.runPython(`${script}\nfacts()`));
  });
  return json.toString();
}
