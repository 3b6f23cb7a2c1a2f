// The engine's calls for one load: reading the model's header, making room, and loading its files.
import type { Engine, FileInfo, LoadOptions } from "rwkv-web";
import { noteNewModel } from "./adapters.js";
import { needsLayout, withLayout } from "./layouts.js";
import { fits } from "./memory.js";
import { holdsLastModel } from "./outcome.js";
import { type Adapter, type Part, type Setup, sourceOf, sourcesOf } from "./setup.js";
import { info, requestLora } from "./state.js";
import { otherTabs, type TabRecord } from "./tabs/roster.js";
import { weightsOf } from "./tabs/weights.js";

/** A model up to this size stays until the next has loaded, so that a failure costs nothing. */
const MAX_STANDBY_BYTES = 256 << 20;

/** The model's header and layout. The starter has neither. */
export async function inspectModel(
  client: Engine,
  setup: Setup,
  signal?: AbortSignal,
): Promise<Pick<TabRecord, "file" | "layout">> {
  const { model } = setup;
  if (!model) return {};
  // A tab that can join another has no Python of its own to read the header with.
  const { base } = weightsOf(setup, []);
  const known = (await otherTabs()).find((tab) => tab.base === base);
  if (known) return { file: known.file, layout: model.layout ?? known.layout };

  const files = await sourcesOf(model);
  const read = await withLayout(model, "model", (layout) =>
    client.inspect(files, { layout, signal }),
  );
  return { file: read.result, layout: read.layout };
}

/** A load has one `layout` for all of its files, so a state with its own is set afterwards. */
export async function loadWithState(client: Engine, setup: Setup, options: LoadOptions) {
  const { state, lora = [] } = setup;
  const canShareLayout = !state || (!options.layout && !state.layout);
  if (canShareLayout) {
    try {
      await loadModel(client, lora, options);
      return;
    } catch (error) {
      if (!needsLayout(error) || !state || state.layout === null) throw error;
    }
  }
  await loadModel(client, lora, { ...options, state: undefined });
  await applyState(client, state);
}

async function loadModel(client: Engine, adapters: readonly Adapter[], options: LoadOptions) {
  await client.load(options);
  noteNewModel(adapters);
  // The last setup's LoRA went with its model, even if this one has the same fingerprint.
  if (requestLora.peek()) info.value = undefined;
  requestLora.value = undefined;
}

export async function applyState(client: Engine, state: Part | undefined): Promise<void> {
  const source = state ? await sourceOf(state) : null;
  await withLayout(state, "state", (layout) => client.setState(source, { layout }));
}

/** Whether the engine's model must go before the next one comes. The starter has no `file`. */
export function mustUnloadFirst(client: Engine, next: Setup, file: FileInfo | undefined): boolean {
  const heldBytes = client.info?.weightBytes ?? 0;
  if (heldBytes === 0) return false;
  if (!holdsLastModel(client)) return true;
  if (!file) return false;
  return heldBytes > MAX_STANDBY_BYTES || !fits(heldBytes + file.memory[next.quant ?? "none"]);
}
