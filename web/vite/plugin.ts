// `rwkv-web/vite`. The runtime's files find each other by name, so they must not be bundled.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { Plugin } from "vite";

const CLIENT = "rwkv-web.js";
const WORKER = "rwkv-web-worker.js";
const NOT_PUBLISHED = /^(vite|rwkv-web)\.(js|d\.ts)$|\/micropip-/;
const TYPES: Record<string, string> = {
  js: "text/javascript",
  mjs: "text/javascript",
  wasm: "application/wasm",
};

const pathOf = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export default function rwkvWeb(): Plugin {
  const manifest = JSON.parse(readFileSync(pathOf("rwkv-web-files.json"), "utf8"));
  const names = (manifest.files as string[]).filter((name) => !NOT_PUBLISHED.test(name));
  const files = new Map(names.map((name) => [name, readFileSync(pathOf(name))]));
  // Under its hash, a new version is never mixed with an old one in a browser's cache.
  const hash = createHash("sha256");
  for (const bytes of files.values()) hash.update(bytes);
  const folder = `rwkv-web-${hash.digest("hex").slice(0, 8)}/`;
  let servedAt: string | undefined;

  return {
    name: "rwkv-web",
    enforce: "pre",
    config: () => ({ optimizeDeps: { exclude: ["rwkv-web"] } }),

    configureServer({ config, middlewares }) {
      const root = (servedAt = config.base + folder);
      middlewares.use((request, response, next) => {
        const name = request.url?.startsWith(root) ? request.url.slice(root.length) : "";
        if (!files.has(name)) return next();
        const type = TYPES[name.split(".").at(-1)!] ?? "application/octet-stream";
        const headers = { ...config.server.headers, "Content-Type": type };
        response.writeHead(200, headers).end(files.get(name));
      });
    },

    transform(code, id, options) {
      if (options?.ssr || id.split("?")[0] !== pathOf(CLIENT).replaceAll("\\", "/")) return null;
      let worker = `new URL(${JSON.stringify(servedAt + WORKER)}, location.href)`;
      for (const [name, source] of servedAt ? [] : files) {
        const reference = this.emitFile({ type: "asset", fileName: folder + name, source });
        if (name === WORKER) worker = `import.meta.ROLLUP_FILE_URL_${reference}`;
      }
      // See `web/client/location.ts`.
      return { code: code.replace("import.meta.url", () => worker), map: null };
    },
  };
}
