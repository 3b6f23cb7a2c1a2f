// What makes the site an installable app that works with no server.
import { createHash } from "node:crypto";
import { bundle } from "./bundles.mjs";
import { listFiles, read, sha256 } from "./files.mjs";

const PUBLIC = "web/app/offline/public";

/** The service worker skips these: the page never fetches them, or `rwkv-web build` edits them. */
const NOT_CACHED = /^\.|\.d\.ts$|\.txt$|\/micropip-|^site\.json$|\.webmanifest$/;

/**
 * Adds the service worker, with the hash of each file that it caches, and the app's icons. It must
 * come after every step whose files the page needs.
 * @param {import("./files.mjs").Site} site
 */
export async function addOffline(site) {
  for (const name of listFiles(PUBLIC)) site.set(name, read(`${PUBLIC}/${name}`));

  /** @type {Record<string, string>} */
  const files = {};
  for (const [name, bytes] of site) {
    if (NOT_CACHED.test(name)) continue;
    files[name] = `sha256-${createHash("sha256").update(bytes).digest("base64")}`;
  }
  await bundle(site, {
    entryPoints: { "service-worker": "web/app/offline/service-worker.ts" },
    format: "iife",
    define: { BUILD: JSON.stringify({ id: sha256(JSON.stringify(files)).slice(0, 16), files }) },
  });
}
