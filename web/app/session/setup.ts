// A setup is everything that the engine is loaded with. The last one is stored for the next visit.
import type { LoadOptions, Lora, Quant, Source } from "rwkv-web";
import { type Layout, storedFiles } from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { assistants, assistantSetting } from "../storage/assistant-settings.js";
import { preference, type Parser, SITE } from "../storage/preference.js";

/**
 * One model, adapter, state or vocabulary of a setup. Its files are in the library under `id`, at
 * hand in `sources`, or both: a picked file runs while it is still being copied.
 */
export interface Part {
  name: string;
  id?: string;
  sources?: readonly Source[];
  /** For picked files with no `id`: the one that a copy of them would have. */
  idOfCopy?: string;
  /**
   * The user's or the site's answer, if the file does not show its layout. With null the user is
   * asked if need be. What version 0.1.0 stored or published has none: see `layouts.ts`.
   */
  layout?: Layout | null;
  /** Set for one of the site's own files that has no `id`, since it could not be stored. */
  isPublished?: true;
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

/** A part's files. Its stored copy comes first, since a picked file may have moved or changed. */
export async function sourcesOf({ id, name, sources }: Part): Promise<readonly Source[]> {
  if (!sources) return storedFiles(id, name);
  return storedFiles(id, name).catch(() => sources);
}

/** The one file of a state or a vocabulary. */
export async function sourceOf(part: Part): Promise<Source> {
  const [source] = await sourcesOf(part);
  return source!;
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
    state: state && (await sourceOf(state)),
    tokenizer: typeof tokenizer === "object" ? await sourceOf(tokenizer) : tokenizer,
  };
}

/** The last setup, as it is stored. */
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
const defaultAssistantsSetup = preference(`last-setup:${SITE}`, null, readRemembered);
export const lastSetup = assistantSetting("setup", null, readRemembered, defaultAssistantsSetup);

/** The adapters and the state that each model last had, by the model's id. */
const additions = assistantSetting<Record<string, Setup>>(`additions:${SITE}`, {}, Object);

/** The setup with its parts by id and name alone, which is how it can be stored. */
export function asStored(setup: Setup): Setup {
  return JSON.parse(JSON.stringify(setup, (key, value) => (key === "sources" ? undefined : value)));
}

/** Stores the setup for the next visit, unless its model is not in the library to be opened then. */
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

/** Whether the library lacks a whole copy of this part. */
export function isGone(part: Part): boolean {
  return !findItem(part.id)?.complete;
}

/** The last setup, less the parts that the library no longer has. */
export function recall(site: string, last = lastSetup.value): Setup | undefined {
  if (last?.site !== site) return undefined;
  if (last.setup.model && isGone(last.setup.model)) return undefined;
  return without(last.setup, isGone);
}

/** A model, with the adapters and the state that it had when it was last in use. */
export function asLastUsed(setup: Setup): Setup {
  const id = setup.model ? setup.model.id : ""; // The starter's is "".
  if (id === undefined) return setup;
  const { lora, state } = without(additions.value[id] ?? {}, isGone);
  return lora?.length || state ? { ...setup, lora, state } : setup;
}

function keyOf(part: Part | string | undefined): string | undefined {
  if (typeof part !== "object") return part;
  return part.id ?? part.name;
}

function describeAdapters(adapters: readonly Adapter[] = []) {
  return adapters.map((each) => [keyOf(each.part), each.alpha, each.strength, each.blend]);
}

/** A text that is equal for the same adapters with the same factors. */
export function adaptersKey(adapters?: readonly Adapter[]): string {
  return JSON.stringify(describeAdapters(adapters));
}

/** A text that is equal for setups that differ only in their adapters and their tuned state. */
export function baseKey(setup: Setup): string {
  return weightsKey({ ...setup, lora: [] });
}

/** A text that is equal for setups with the same weights, adapters included. */
function weightsKey({ model, quant, lora, loraAlpha, tokenizer }: Setup): string {
  const adapters = describeAdapters(lora);
  return JSON.stringify([keyOf(model), quant ?? "none", adapters, loraAlpha, keyOf(tokenizer)]);
}

/** A text that is equal for setups with the same weights and the same tuned state. */
export function setupKey(setup: Setup): string {
  return `${weightsKey(setup)} ${keyOf(setup.state) ?? ""}`;
}

/** Whether two setups are the same, if a picked file and the library's copy of it count as one. */
export function areSameSetup(first: Setup, second: Setup): boolean {
  return setupKey(asCopied(first)) === setupKey(asCopied(second));
}

/** The setup with each picked file under the id of its copy, which the library may not have. */
export function asCopied(setup: Setup): Setup {
  const { model, lora = [], state, tokenizer } = setup;
  const copyOf = (part: Part) => ({ ...part, id: part.id ?? part.idOfCopy });
  return {
    ...setup,
    model: model && copyOf(model),
    lora: lora.map((adapter) => ({ ...adapter, part: copyOf(adapter.part) })),
    state: state && copyOf(state),
    tokenizer: typeof tokenizer === "object" ? copyOf(tokenizer) : tokenizer,
  };
}

/** The ids of the assistants, other than the default one, that use this item of the library. */
export function assistantsUsing(id: string): string[] {
  const users = assistants.value.filter((assistant) => {
    const setup = lastSetup.of(assistant.id).value?.setup ?? {};
    return partsOf(setup).some((part) => part.id === id);
  });
  return users.map((assistant) => assistant.id);
}

/** The setup less its unwanted parts. Without its model, nothing is left of it. */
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
