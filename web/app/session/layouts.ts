// Which way round a file holds its square matrices, where the engine cannot tell from the file.
import { RwkvError } from "rwkv-web";
import type { Layout } from "../../downloads/index.js";
import type { Part } from "./setup.js";

export function needsLayout(error: unknown): error is RwkvError {
  return error instanceof RwkvError && error.reason === "layout-needed";
}

/** Calls `open` with the part's layout. Returns its result, and the layout that worked. */
export async function withLayout<T>(
  part: Part | undefined,
  kind: "model" | "state",
  open: (layout?: Layout) => Promise<T>,
): Promise<{ result: T; layout?: Layout }> {
  const given = part?.layout ?? undefined;
  try {
    return { result: await open(given), layout: given };
  } catch (error) {
    if (!needsLayout(error) || part?.layout !== undefined) throw error;
    const layout = layoutByName(String(error.details.file), kind);
    return { result: await open(layout), layout };
  }
}

/** How version 0.1.0 read such a file, so that what it stored or published keeps its meaning. */
function layoutByName(file: string, kind: "model" | "state"): Layout {
  const isWebRwkv = kind === "model" ? /\.st$/i.test(file) : !/\.safetensors$/i.test(file);
  return isWebRwkv ? "web-rwkv" : "canonical";
}
