import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores([".venv", "build", "dist", "test-results", "py/rwkv_web/site", "examples/rwkv"]),
  js.configs.recommended,
  typescript.configs.recommended,
  // tsc checks names, and knows which globals each file has.
  { rules: { "no-undef": "off", eqeqeq: ["error", "always", { null: "ignore" }] } },
  {
    files: ["web/**/*.{ts,tsx}"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/await-thenable": "error",
      "@typescript-eslint/no-floating-promises": "error",
    },
  },
);
