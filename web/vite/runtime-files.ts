// The npm package's runtime: the files that a page fetches by name, which must not be bundled.
// The Vite plug-in and the `copy` command both publish them.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const NOT_PUBLISHED = /^(vite|command|rwkv-web)\.(js|d\.ts)$|\/micropip-/;

/** The path of one of the package's files, which lie beside this module's bundle. */
export const pathOf = (name: string) => fileURLToPath(new URL(name, import.meta.url));

/** The runtime's files, by their names in the package. */
export function readRuntime(): Map<string, Buffer> {
  const manifest = JSON.parse(readFileSync(pathOf("rwkv-web-files.json"), "utf8"));
  const names = (manifest.files as string[]).filter((name) => !NOT_PUBLISHED.test(name));
  return new Map(names.map((name) => [name, readFileSync(pathOf(name))]));
}
