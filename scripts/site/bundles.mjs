// The site's JavaScript and CSS.
import path from "node:path";
import * as esbuild from "esbuild";
import { engineFacts } from "./engine-facts.mjs";
import { ENGINE_WHEEL } from "./engine-wheel.mjs";
import { jsonBytes, listFiles, read, ROOT, sha256 } from "./files.mjs";
import { NUMPY_WHEEL } from "./runtime.mjs";

/** @typedef {import("./files.mjs").Site} Site */

/** The folders of the npm packages that ended up in a bundle, for the licence notices. */
export const bundledPackages = new Set(["node_modules/pyodide"]);

/**
 * Adds esbuild's output to the site. Scripts stay at the root, where the client looks for the
 * worker; fonts and images go to `assets/`.
 * @param {Site} site
 * @param {esbuild.BuildOptions} options
 */
export async function bundle(site, options) {
  const { outputFiles = [], metafile } = await esbuild.build({
    absWorkingDir: ROOT,
    outdir: ROOT,
    write: false,
    metafile: true,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    legalComments: "none",
    chunkNames: "chunk-[hash]",
    assetNames: "assets/[name]-[hash]",
    // KaTeX lists older font formats after WOFF2, which every browser with WebAssembly reads.
    loader: { ".woff2": "file", ".woff": "empty", ".ttf": "empty", ".png": "file", ".svg": "file" },
    ...options,
  });
  for (const file of outputFiles) {
    site.set(path.relative(ROOT, file.path).replaceAll(path.sep, "/"), file.contents);
  }
  for (const input of Object.keys(metafile?.inputs ?? {})) {
    const folder = /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input);
    if (folder) bundledPackages.add(folder[0]);
  }
}

/**
 * Bundles a worker that starts Python, and tells it about the runtime that the site holds.
 * @param {Site} site
 * @param {Record<string, string>} entryPoints
 */
export async function bundleWorker(site, entryPoints) {
  const wheels = [NUMPY_WHEEL, ENGINE_WHEEL];
  const downloads = ["pyodide/pyodide.asm.wasm", "pyodide/python_stdlib.zip", ...wheels];
  const bytes = downloads.reduce((sum, name) => sum + (site.get(name)?.length ?? 0), 0);
  const lock = JSON.parse(new TextDecoder().decode(site.get("pyodide/pyodide-lock.json")));
  await bundle(site, {
    entryPoints,
    external: ["node:*", "ws"], // Pyodide's loader imports these only under Node.js.
    define: { RUNTIME: JSON.stringify({ wheels, bytes, lock }) },
  });
}

/**
 * The constants that the client's and the page's sources declare, with the engine's own values.
 * @param {Site} site
 */
async function constantsFromEngine(site) {
  const facts = await engineFacts(site);
  return {
    ENGINE_FACTS: facts,
    COPY_LIMITS: JSON.stringify(JSON.parse(facts).copyLimits),
    BUILD_ID: JSON.stringify(buildId(site)),
  };
}

/**
 * A hash of the engine and the client. Tabs share a model only if they have the same.
 * @param {Site} site
 */
function buildId(site) {
  const client = listFiles("web/client").map((name) => read(`web/client/${name}`));
  return sha256(site.get(ENGINE_WHEEL) ?? "", ...client).slice(0, 16);
}

/**
 * Adds `rwkv-web.js`, its types, and the scripts that it starts.
 * @param {Site} site
 */
export async function addClient(site) {
  const entryPoints = { "rwkv-web": "web/client/index.ts" };
  await bundle(site, { entryPoints, define: await constantsFromEngine(site), minify: false });
  await bundleWorker(site, { "rwkv-web-worker": "web/client/worker.ts" });
  await bundle(site, { entryPoints: { "rwkv-web-helper": "web/client/helper.ts" } });
  await bundle(site, { entryPoints: { "rwkv-web-library": "web/downloads/engine/index.ts" } });
  await bundle(site, { entryPoints: { "download-worker": "web/downloads/transfer/worker.ts" } });
  site.set("rwkv-web.d.ts", read("web/client/rwkv-web.d.ts"));
}

/**
 * Adds what the npm package runs under Node.js: the Vite plug-in, and the `copy` command.
 * @param {Site} site
 */
export async function addPackageTools(site) {
  const entryPoints = { vite: "web/vite/plugin.ts", command: "web/vite/command.ts" };
  await bundle(site, { entryPoints, platform: "node", minify: false });
  site.set("vite.d.ts", read("web/vite/vite.d.ts"));
}

/**
 * Adds the chat page.
 * @param {Site} site
 */
export async function addPage(site) {
  const define = await constantsFromEngine(site);
  const entryPoints = { app: "web/app/main.tsx" };
  // Browsers read every module as UTF-8, in which Chinese takes half the room of its escapes.
  await bundle(site, { entryPoints, splitting: true, define, charset: "utf8" });
  // app.css also holds the styles of the chunks that load later.
  for (const name of site.keys()) if (/^chunk-.*\.css$/.test(name)) site.delete(name);
  await addPdfReader(site);
  site.set("index.html", read("web/index.html"));
  site.set("site.json", jsonBytes({ version: 1 }));
  site.set(".nojekyll", new Uint8Array());
}

/**
 * Adds pdf.js, which the page fetches only when it is given a PDF.
 * @param {Site} site
 */
async function addPdfReader(site) {
  const pdfjs = "node_modules/pdfjs-dist";
  const entryPoints = {
    "pdf/reader": "web/app/chat/documents/pdf.ts",
    "pdf/worker": `${pdfjs}/legacy/build/pdf.worker.mjs`,
  };
  await bundle(site, { entryPoints });
  for (const name of listFiles(`${pdfjs}/cmaps`)) {
    site.set(`pdf/cmaps/${name.replace("LICENSE", "LICENSE.txt")}`, read(`${pdfjs}/cmaps/${name}`));
  }
}
