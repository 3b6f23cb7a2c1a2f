// The engine's wheel: the Python, the kernels, the vocabulary and the starter model.
// The worker unpacks it at start-up, and any other Pyodide page can give it to micropip.
import * as esbuild from "esbuild";
import { wheel } from "./archives.mjs";
import { getCompiler } from "./bytecode.mjs";
import { cached, listFiles, read, ROOT } from "./files.mjs";
import { COMPILED_STDLIB, TOOLCHAIN } from "./runtime.mjs";

const { version } = JSON.parse(read("package.json").toString());
export const ENGINE_WHEEL = `rwkv_web-${version}-py3-none-any.whl`;

/** What a browser has no use for: the command line, the built site, caches and hidden files. */
const LEFT_OUT = /^(cli|site)\/|^__main__\.py$|(^|\/)(__pycache__\/|\.)/;

const DIST_INFO = `rwkv_web-${version}.dist-info`;
const METADATA = `Metadata-Version: 2.4
Name: rwkv-web
Version: ${version}
Summary: The rwkv-web engine for Pyodide
License-Expression: Apache-2.0
Requires-Python: >=3.11
Requires-Dist: numpy>=2.0
`;
const WHEEL = "Wheel-Version: 1.0\nGenerator: rwkv-web\nRoot-Is-Purelib: true\nTag: py3-none-any\n";

/** @param {import("./files.mjs").Site} site */
export async function addEngineWheel(site) {
  /** @type {Record<string, Uint8Array>} */
  const files = {};
  for (const name of listFiles("py/rwkv_web")) {
    if (!LEFT_OUT.test(name)) files[`rwkv_web/${name}`] = read(`py/rwkv_web/${name}`);
  }
  files["rwkv_web/sources/range-reader.js"] = await bundleRangeReader();
  files[`${DIST_INFO}/METADATA`] = Buffer.from(METADATA);
  files[`${DIST_INFO}/WHEEL`] = Buffer.from(WHEEL);
  for (const name of ["LICENSE", "NOTICE"]) files[`${DIST_INFO}/licenses/${name}`] = read(name);

  const inputs = [
    ...TOOLCHAIN,
    read("scripts/site/engine-wheel.mjs"),
    ...Object.entries(files).flat(),
  ];
  const make = async () => wheel({ ...files, ...(await bytecodeFor(files)) }, DIST_INFO);
  site.set(ENGINE_WHEEL, await cached("engine", inputs, make));
}

/** Bundles the JavaScript with which Python reads URLs when it runs in someone else's Pyodide. */
async function bundleRangeReader() {
  const { outputFiles } = await esbuild.build({
    absWorkingDir: ROOT,
    entryPoints: ["web/downloads/engine/open-reader.ts"],
    bundle: true,
    write: false,
    format: "esm",
    target: "es2022",
  });
  return Buffer.concat(outputFiles.map((file) => file.contents));
}

/**
 * A `.pyc` file for each module. The sources stay too, for a Pyodide with another Python.
 * @param {Record<string, Uint8Array>} files
 */
async function bytecodeFor(files) {
  const compile = await getCompiler(COMPILED_STDLIB);
  return Object.fromEntries(
    Object.entries(files)
      .filter(([name]) => name.endsWith(".py"))
      .map(([name, source]) => [
        name.replace(/([^/]+)\.py$/, "__pycache__/$1.cpython-314.pyc"),
        compile(source, name, 0),
      ]),
  );
}
