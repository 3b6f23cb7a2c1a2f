import type { Sources } from "rwkv-web";
import type { ItemSpec } from "../../../downloads/index.js";
import { needsLayout } from "../../session/layouts.js";
import { hasCode } from "../../session/outcome.js";
import { python } from "../../session/python.js";
import type { Candidate } from "../dialog-state.js";

/** Has the engine read the files' headers, which tells a model from an adapter or a state. */
export async function identify(
  spec: ItemSpec,
  sources: Sources,
  signal?: AbortSignal,
): Promise<Candidate> {
  const engine = await python();
  try {
    return { spec, header: await engine.inspect(sources, { signal }) };
  } catch (error) {
    // The user is asked for the layout when the model is loaded.
    if (needsLayout(error)) return { spec: { ...spec, kind: "model" } };
    if (hasCode(error, "is-adapter")) return { spec: { ...spec, kind: "adapter" } };
    if (hasCode(error, "is-state")) return { spec: { ...spec, kind: "state" } };
    throw error;
  }
}

/** The addresses of files that are on a server. */
export function urlsOf({ files }: ItemSpec): string[] {
  return files.map((file) => file.url!);
}
