// Reading, caching and writing the files of a build.
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";

/** @typedef {Map<string, Uint8Array>} Site Paths from the site's root, and their contents. */

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CACHE = process.env.RWKV_WEB_BUILD_CACHE ?? path.join(ROOT, "build/cache");

/** Lists what a build wrote, so that the next one removes those files and no others. */
const MANIFEST = "rwkv-web-files.json";

/** @param {string} name a path from the repository's root */
export function read(name) {
  return fs.readFileSync(path.resolve(ROOT, name));
}

/** @param {unknown} value */
export function jsonBytes(value) {
  return Buffer.from(JSON.stringify(value, null, 2) + "\n");
}

/** @param {(string | Uint8Array)[]} parts */
export function sha256(...parts) {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part);
  return hash.digest("hex");
}

/**
 * The files under a folder as sorted relative paths with forward slashes.
 * @param {string} folder a path from the repository's root
 */
export function listFiles(folder) {
  const base = path.resolve(ROOT, folder);
  if (!fs.existsSync(base)) return [];
  return fs
    .readdirSync(base, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => path.relative(base, path.join(entry.parentPath, entry.name)))
    .map((name) => name.replaceAll(path.sep, "/"))
    .sort();
}

/**
 * Replaces a file in one step, unless it already holds these bytes.
 * @param {string} file
 * @param {Uint8Array} bytes
 */
export function writeIfChanged(file, bytes) {
  if (fs.existsSync(file) && fs.readFileSync(file).equals(bytes)) return;
  fs.mkdirSync(path.dirname(file), { recursive: true });
  const temporary = path.join(path.dirname(file), `.${randomUUID()}`);
  fs.writeFileSync(temporary, bytes);
  fs.renameSync(temporary, file);
}

/**
 * The bytes that `make` gives for these inputs, made only if the cache lacks them.
 * @param {string} name
 * @param {(string | Uint8Array)[]} inputs everything that the result depends on
 * @param {() => Uint8Array | Promise<Uint8Array>} make
 */
export async function cached(name, inputs, make) {
  const file = cachePath(name, inputs);
  if (!fs.existsSync(file)) writeIfChanged(file, await make());
  return fs.readFileSync(file);
}

/**
 * Where `cached` stores the result for these inputs.
 * @param {string} name
 * @param {(string | Uint8Array)[]} inputs
 */
export function cachePath(name, inputs) {
  return path.join(CACHE, name, sha256(...inputs));
}

/**
 * Writes the site into a folder, removes what only the previous build wrote, and lists the files.
 * @param {Site} site
 * @param {string} folder
 */
export function writeSite(site, folder) {
  const manifest = path.join(folder, MANIFEST);
  /** @type {string[]} */
  const previous = fs.existsSync(manifest) ? JSON.parse(read(manifest).toString()).files : [];
  for (const [name, bytes] of site) writeIfChanged(path.join(folder, name), bytes);
  for (const name of previous) {
    if (!site.has(name)) fs.rmSync(path.join(folder, name), { force: true });
  }
  writeIfChanged(manifest, jsonBytes({ version: 1, files: [...site.keys()].sort() }));
}
