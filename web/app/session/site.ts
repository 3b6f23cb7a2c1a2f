// `site.json`: what the publisher chose. Its files are copied into the library, to work offline.
import { computed, signal } from "@preact/signals";
import type { Lora, Quant } from "rwkv-web";
import { download, remove, upToDate } from "../library/downloads.js";
import { baseName, describeFiles, WEIGHTS } from "../library/finding.js";
import type { Described, Kind } from "../library/item.js";
import { decode } from "../library/places.js";
import { isProblem } from "../library/problem.js";
import { findItem, items, takePlace } from "../library/store.js";
import { preference, SITE } from "../storage/preference.js";
import { assistantsUsing, asStored, isGone, type Part, partsOf, type Setup } from "./setup.js";
import { loaded } from "./state.js";

type Urls = string | string[];

export interface SiteConfig {
  title?: string;
  system?: string;
  model?: Urls;
  lora?: (Omit<Lora, "source"> & { source: Urls })[];
  loraAlpha?: number;
  state?: string;
  tokenizer?: string;
  quant?: Quant;
  /** Options of replies, in place of the model's own. */
  defaults?: Record<string, unknown>;
}

const VERSION = 1;
const ROOT = new URL(".", document.baseURI).href;
const ID_PREFIX = `site:${ROOT} `;
/** On a line that neither works nor fails, the stored copy is taken after this long. */
const FRESHNESS_MILLISECONDS = 5000;

export const site = signal<SiteConfig>({});

/** The choices that decide what loads, as text: empty for a site that has made none. */
export function siteChoices(): string {
  const { model, lora, loraAlpha, state, tokenizer, quant } = site.value;
  const choices = [model, lora, state, tokenizer, quant, ...(loraAlpha == null ? [] : [loraAlpha])];
  return choices.some(Boolean) ? JSON.stringify(choices) : "";
}

/** They suit the site's own model. Where it names none, they hold for any. */
export const siteDefaults = computed(() => {
  const { model, defaults } = site.value;
  const isOther = model && loaded.value && loaded.value.setup.model?.name !== nameOf(model);
  return (!isOther && defaults) || {};
});

export function isSiteItem({ id }: { id?: string }): boolean {
  return id?.startsWith(ID_PREFIX) ?? false;
}

export async function readSite(): Promise<void> {
  const config = await fetch(`${ROOT}site.json`)
    .then((response) => response.json())
    .catch(() => undefined);
  if (config?.version === VERSION) site.value = config;
}

/** Why the site's files could not be had, while those of an earlier visit stand in for them. */
export const outdated = signal<unknown>();

const lastWhole = preference<Setup | undefined>(`published:${SITE}`, undefined, (stored) =>
  stored ? Object(stored) : undefined,
);

/** What the site had when all of it was last fetched. */
export function storedSiteSetup(): Setup | undefined {
  return lastWhole.value ?? storedModel();
}

/** The stored copies change together, and only once all the new files are whole. */
export async function siteSetup(): Promise<Setup> {
  const arrived: Described[] = [];
  let setup: Setup;
  try {
    setup = await fetchParts((kind, given) => fetchPart(kind, given, arrived));
  } catch (error) {
    const earlier = storedSiteSetup();
    if (!earlier || !partsOf(earlier).length || partsOf(earlier).some(isGone)) throw error;
    outdated.value = error;
    return earlier;
  }
  for (const { id, replaces } of arrived) {
    if (replaces && findItem(id)) await takePlace(findItem(id)!);
  }
  outdated.value = undefined;
  const ids = partsOf(setup).map(({ id }) => id);
  if (ids.includes(undefined)) return setup;
  const stale = items.value.filter((item) => isSiteItem(item) && !ids.includes(item.id));
  await Promise.allSettled(stale.filter(({ id }) => !assistantsUsing(id).length).map(remove));
  lastWhole.value = asStored(setup);
  return setup;
}

/** For a visitor of the first release, which kept no record of what the site had. */
function storedModel(): Setup | undefined {
  const whole = items.value.filter((item) => isSiteItem(item) && item.complete && !item.replaces);
  const model = whole.findLast(({ kind }) => kind === "model");
  return model && { model: { id: model.id, name: model.name } };
}

async function fetchParts(fetch: (kind: Kind, given: Urls) => Promise<Part>): Promise<Setup> {
  const { model, lora = [], loraAlpha, state, tokenizer, quant } = site.value;
  const builtIn = !tokenizer || tokenizer === "world" || tokenizer === "bytes";
  return {
    model: model ? await fetch("model", model) : undefined,
    quant,
    loraAlpha,
    lora: await Promise.all(
      lora.map(async ({ source, ...rest }) => ({ ...rest, part: await fetch("adapter", source) })),
    ),
    state: state ? await fetch("state", state) : undefined,
    tokenizer: builtIn ? (tokenizer as Setup["tokenizer"]) : await fetch("vocabulary", tokenizer),
  };
}

export function nameOf(given: Urls): string {
  const names = [given].flat().map((url) => decode(baseName(url)));
  return names.find((name) => WEIGHTS.test(name)) ?? names[0] ?? "";
}

const idOf = (urls: Urls) => ID_PREFIX + [urls].flat().join(" ");

/** Where no copy can be kept, the files are read as they lie. */
async function fetchPart(kind: Kind, given: Urls, arrived: Described[]): Promise<Part> {
  const [id, name] = [idOf(given), nameOf(given)];
  const urls = [given].flat().map((url) => new URL(url, ROOT).href);
  const isStored = findItem(id)?.complete;
  let wanted: Described;
  try {
    const signal = isStored ? AbortSignal.timeout(FRESHNESS_MILLISECONDS) : undefined;
    wanted = { id, kind, name, files: (await describeFiles(urls, signal)).files };
  } catch (error) {
    if (isStored) return { id, name };
    throw error;
  }
  try {
    arrived.push((wanted = await upToDate(wanted)));
    if (await download(wanted)) return { id, name };
  } catch (error) {
    if (!isProblem(error, "full", "refused", "busy")) throw error;
    const partial = findItem(wanted.id);
    if (partial) await remove(partial).catch(() => undefined);
  }
  return { name, sources: urls };
}
