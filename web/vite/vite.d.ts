import type { Plugin } from "vite";

/** Serves the worker, Python and the engine in development, and copies them into a build. */
export default function rwkvWeb(): Plugin;
