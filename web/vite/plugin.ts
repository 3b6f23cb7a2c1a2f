// The Vite plug-in, `rwkv-web/vite`. The runtime's files find each other by name, so they must not
// be bundled: it serves them in development, copies them into a build, and tells the client where.
import { createHash } from "node:crypto";
import type { Plugin } from "vite";
import { pathOf, readRuntime } from "./runtime-files.js";

const CLIENT = "rwkv-web.js";
const WORKER = "rwkv-web-worker.js";
const TYPES: Record<string, string> = {
  js: "text/javascript",
  mjs: "text/javascript",
  wasm: "application/wasm",
};

/** A folder named by the files' hash, so that a browser's cache never mixes two versions. */
function folderFor(files: Map<string, Buffer>): string {
  const hash = createHash("sha256");
  for (const bytes of files.values()) hash.update(bytes);
  return `rwkv-web-${hash.digest("hex").slice(0, 8)}/`;
}

function isClient(moduleId: string): boolean {
  const [path] = moduleId.split("?");
  return path === pathOf(CLIENT).replaceAll("\\", "/");
}

export default function rwkvWeb(): Plugin {
  const files = readRuntime();
  const folder = folderFor(files);
  /** The folder's path on the development server. A build has none. */
  let servedAt: string | undefined;

  return {
    name: "rwkv-web",
    enforce: "pre",
    config: () => ({ optimizeDeps: { exclude: ["rwkv-web"] } }),

    configureServer({ config, middlewares }) {
      const root = config.base + folder;
      servedAt = root;
      middlewares.use((request, response, next) => {
        const name = request.url?.startsWith(root) ? request.url.slice(root.length) : "";
        if (!files.has(name)) return next();
        const type = TYPES[name.split(".").at(-1)!] ?? "application/octet-stream";
        const headers = { ...config.server.headers, "Content-Type": type };
        response.writeHead(200, headers).end(files.get(name));
      });
    },

    transform(code, id, options) {
      if (options?.ssr || !isClient(id)) return null;
      let workerPath: string; // as JavaScript
      if (servedAt) {
        workerPath = JSON.stringify(servedAt + WORKER);
      } else {
        const references = new Map<string, string>();
        for (const [name, source] of files) {
          references.set(name, this.emitFile({ type: "asset", fileName: folder + name, source }));
        }
        workerPath = `import.meta.ROLLUP_FILE_URL_${references.get(WORKER)}`;
      }
      // The client looks for its files beside `import.meta.url`: see `web/client/location.ts`.
      // With Vite's default `base`, the worker's path has no origin, so the page gives it one.
      const workerUrl = `new URL(${workerPath}, location.href)`;
      return { code: code.replace("import.meta.url", () => workerUrl), map: null };
    },
  };
}
