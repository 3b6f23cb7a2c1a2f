// A setup is everything that the engine is loaded with. The last one is kept for the next visit.
import type { LoadOptions, Lora, Quant, Source } from "rwkv-web";
import { filesOf, findItem } from "../library/store.js";
import { preference } from "../settings/preference.js";

/** Files in the library, at hand, or both: a picked file runs while it is still being copied. */
export interface Part {
  name: string;
  id?: string;
  sources?: readonly Source[];
}

export interface Adapter extends Omit<Lora, "source"> {
  part: Part;
}

export interface Setup {
  /** Without one, the starter model. */
  model?: Part;
  quant?: Quant;
  lora?: readonly Adapter[];
  /** Of pairs that the model's own file holds unmerged. */
  loraAlpha?: number;
  state?: Part;
  tokenizer?: Part | "world" | "bytes";
}

export function partsOf({ model, lora = [], state, tokenizer }: Setup): Part[] {
  const parts = [model, ...lora.map((adapter) => adapter.part), state, tokenizer];
  return parts.filter((part) => typeof part === "object");
}

export async function sourcesOf({ id, name, sources }: Part): Promise<readonly Source[]> {
  return sources ?? filesOf(id!, name);
}

export function loraOptions(adapters: readonly Adapter[] = []): Promise<Lora[]> {
  return Promise.all(
    adapters.map(async ({ part, ...rest }) => ({ ...rest, source: await sourcesOf(part) })),
  );
}

export async function loadOptions(setup: Setup): Promise<LoadOptions> {
  const { model, quant, lora, loraAlpha, state, tokenizer } = setup;
  return {
    model: model && (await sourcesOf(model)),
    quant,
    lora: lora?.length ? await loraOptions(lora) : undefined,
    loraAlpha,
    state: state && (await sourcesOf(state))[0],
    tokenizer: typeof tokenizer === "object" ? (await sourcesOf(tokenizer))[0] : tokenizer,
  };
}

interface Remembered {
  /** What the site opened with at the time. When that changes, the site's choice wins again. */
  site: string;
  setup: Setup;
}

// Sites under one origin share the library, but each has its own last model.
const KEY = `last-setup:${new URL(".", document.baseURI).pathname}`;
const last = preference<Remembered | null>(KEY, null, (stored) => {
  const { setup } = (stored ?? {}) as Partial<Remembered>;
  return setup && Array.isArray(setup.lora ?? []) ? (stored as Remembered) : undefined;
});

/** A model that is not stored cannot be opened again, so it leaves the record as it is. */
export function remember(setup: Setup, site: string): void {
  if (setup.model && !setup.model.id) return;
  const stored = JSON.stringify(setup, (key, value) => (key === "sources" ? undefined : value));
  last.value = { site, setup: JSON.parse(stored) };
}

export function forget(): void {
  last.value = null;
}

/** The last setup, less the parts that the library no longer has. */
export function recall(site: string): Setup | undefined {
  if (last.value?.site !== site) return undefined;
  const { setup } = last.value;
  const gone = (part: Part) => !findItem(part.id)?.complete;
  return setup.model && gone(setup.model) ? undefined : without(setup, gone);
}

export function without(setup: Setup, unwanted: (part: Part) => boolean): Setup {
  const { model, lora = [], state, tokenizer } = setup;
  if (model && unwanted(model)) return {};
  return {
    ...setup,
    lora: lora.filter((adapter) => !unwanted(adapter.part)),
    state: state && unwanted(state) ? undefined : state,
    tokenizer: typeof tokenizer === "object" && unwanted(tokenizer) ? undefined : tokenizer,
  };
}
