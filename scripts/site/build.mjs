// Builds the static site: `npm run build -- [--out FOLDER]`. With `--package` it builds the npm
// package's files instead, which are the site without its page.
// A step adds files to the site, a map from path to bytes. Slow steps keep their results in the
// cache, and files are replaced atomically, so builds may run side by side.
import path from "node:path";
import { parseArgs } from "node:util";
import { addClient, addPackageTools, addPage } from "./bundles.mjs";
import { compileCpuKernels } from "./cpu-kernels.mjs";
import { addEngineWheel } from "./engine-wheel.mjs";
import { ROOT, writeSite } from "./files.mjs";
import { addNotices } from "./notices.mjs";
import { addOffline } from "./offline.mjs";
import { addRuntime } from "./runtime.mjs";
import { packVocabulary } from "./vocabulary.mjs";

const { values } = parseArgs({
  options: { out: { type: "string" }, package: { type: "boolean" } },
});

/** In order: a step may read what the steps before it added. */
const STEPS = [
  packVocabulary,
  compileCpuKernels,
  addRuntime,
  addEngineWheel,
  addClient,
  ...(values.package ? [addPackageTools] : [addPage, addOffline]),
  addNotices,
];

/** @type {import("./files.mjs").Site} */
const site = new Map();
for (const step of STEPS) {
  try {
    await step(site);
  } catch (error) {
    console.error(`The step ${step.name} failed.`, error instanceof Error ? error.stack : error);
    process.exit(1);
  }
}

// npm runs scripts from the root, and says in INIT_CWD where the command was typed.
const defaultFolder = path.join(ROOT, values.package ? "dist/npm" : "py/rwkv_web/site");
const folder = path.resolve(process.env.INIT_CWD ?? ".", values.out ?? defaultFolder);
writeSite(site, folder);
console.log(`Built ${site.size} files in ${folder}`);
