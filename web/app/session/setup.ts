// A setup is everything that the engine is loaded with. The last one is kept for the next visit.
import type { LoadOptions, Lora, Quant, Source } from "rwkv-web";
import { storedFiles } from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { assistants, assistantSetting } from "../storage/assistant-settings.js";
import { preference, type Parser, SITE } from "../storage/preference.js";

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

/** The copy comes first, since a picked file may have moved or changed. */
export async function sourcesOf({ id, name, sources }: Part): Promise<readonly Source[]> {
  if (!sources) return storedFiles(id!, name);
  return storedFiles(id!, name).catch(() => sources);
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

const readRemembered: Parser<Remembered | null> = (stored) => {
  const { setup } = (stored ?? {}) as Partial<Remembered>;
  return setup && Array.isArray(setup.lora ?? []) ? (stored as Remembered) : undefined;
};

// Sites under one origin share the library, but each has its own last model.
const ofDefault = preference(`last-setup:${SITE}`, null, readRemembered);
export const lastSetup = assistantSetting("setup", null, readRemembered, ofDefault);

/** The adapters and the state that each model last had, by the model's id. */
const additions = assistantSetting<Record<string, Setup>>(`additions:${SITE}`, {}, Object);

export function asStored(setup: Setup): Setup {
  return JSON.parse(JSON.stringify(setup, (key, value) => (key === "sources" ? undefined : value)));
}

/** A model that is not stored cannot be opened again, so it leaves the record as it is. */
export function remember(setup: Setup, site: string): void {
  if (setup.model && !setup.model.id) return;
  const stored = asStored(setup);
  lastSetup.value = { site, setup: stored };
  const { model, lora, state } = stored;
  additions.value = { ...additions.value, [model?.id ?? ""]: { lora, state } };
}

export function forget(): void {
  lastSetup.value = null;
}

export const isGone = (part: Part) => !findItem(part.id)?.complete;

/** The last setup, less the parts that the library no longer has. */
export function recall(site: string, last = lastSetup.value): Setup | undefined {
  if (last?.site !== site) return undefined;
  return last.setup.model && isGone(last.setup.model) ? undefined : without(last.setup, isGone);
}

/** A model, with the adapters and the state that it had when it was last in use. */
export function asLastUsed(setup: Setup): Setup {
  const id = setup.model ? setup.model.id : "";
  const { lora, state } = without((id !== undefined && additions.value[id]) || {}, isGone);
  return lora?.length || state ? { ...setup, lora, state } : setup;
}

const keyOf = (part?: Setup["tokenizer"]) =>
  typeof part === "object" ? (part.id ?? part.name) : part;

/** Setups with the same one can follow each other with no load. */
export function weightsKey({ model, quant, lora = [], loraAlpha, tokenizer }: Setup): string {
  const adapters = lora.map((each) => [keyOf(each.part), each.alpha, each.strength, each.blend]);
  return JSON.stringify([keyOf(model), quant ?? "none", adapters, loraAlpha, keyOf(tokenizer)]);
}

export function setupKey(setup: Setup): string {
  return `${weightsKey(setup)} ${keyOf(setup.state) ?? ""}`;
}

/** The ids of those, beside the default one, that use this item of the library. */
export function assistantsUsing(id: string): string[] {
  const uses = (setup?: Setup) => setup && partsOf(setup).some((part) => part.id === id);
  return assistants.value.flatMap((each) =>
    uses(lastSetup.of(each.id).value?.setup) ? each.id : [],
  );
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
