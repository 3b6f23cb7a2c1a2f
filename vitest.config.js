// Unit tests of the TypeScript logic: `npm test`. A test lies beside its module, as NAME.test.ts.
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

export default defineConfig({
  resolve: {
    alias: { "rwkv-web": fileURLToPath(new URL("web/client/index.ts", import.meta.url)) },
  },
  test: {
    include: ["web/**/*.test.ts"],
    environment: "happy-dom",
    setupFiles: ["tests/support/vitest-setup.ts"],
    pool: "threads",
  },
});
