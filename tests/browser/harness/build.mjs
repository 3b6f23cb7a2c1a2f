// Adds the tests' Python worker to a built site: `node build.mjs FOLDER`.
import path from "node:path";
import { bundleWorker } from "../../../scripts/site/bundles.mjs";
import { listFiles, read, writeIfChanged } from "../../../scripts/site/files.mjs";

const folder = path.resolve(process.argv[2] ?? ".");
/** @type {import("../../../scripts/site/files.mjs").Site} */
const site = new Map(listFiles(folder).map((name) => [name, read(path.join(folder, name))]));
await bundleWorker(site, { "test-worker": "tests/browser/harness/python-worker.ts" });
for (const [name, bytes] of site) writeIfChanged(path.join(folder, name), bytes);
