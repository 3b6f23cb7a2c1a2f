// `site.json`: what the publisher chose. Its files are copied into the library, to work offline.
import { computed, signal } from "@preact/signals";
import type { Lora, Quant } from "rwkv-web";
import { download, remove } from "../library/downloads.js";
import { baseName, describeFiles, WEIGHTS } from "../library/finding.js";
import type { ItemFile, Kind } from "../library/item.js";
import { decode } from "../library/places.js";
import { isProblem } from "../library/problem.js";
import { findItem, items } from "../library/store.js";
import type { Part, Setup } from "./setup.js";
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

/** Also deletes the copies of files that the site no longer names. */
export async function readSite(): Promise<void> {
  const config = await fetch(`${ROOT}site.json`)
    .then((response) => response.json())
    .catch(() => undefined);
  if (config?.version !== VERSION) return;
  site.value = config;
  const { model, lora = [], state, tokenizer } = site.value;
  const named = [model, ...lora.map(({ source }) => source), state, tokenizer];
  const ids = named.map((urls) => urls && idOf(urls));
  const stale = items.value.filter((item) => isSiteItem(item) && !ids.includes(item.id));
  await Promise.allSettled(stale.map(remove));
}

export async function siteSetup(): Promise<Setup> {
  const { model, lora = [], loraAlpha, state, tokenizer, quant } = site.value;
  const builtIn = !tokenizer || tokenizer === "world" || tokenizer === "bytes";
  return {
    model: model ? await fetchPart("model", model) : undefined,
    quant,
    loraAlpha,
    lora: await Promise.all(
      lora.map(async ({ source, ...rest }) => ({
        ...rest,
        part: await fetchPart("adapter", source),
      })),
    ),
    state: state ? await fetchPart("state", state) : undefined,
    tokenizer: builtIn
      ? (tokenizer as Setup["tokenizer"])
      : await fetchPart("vocabulary", tokenizer),
  };
}

export function nameOf(given: Urls): string {
  const names = [given].flat().map((url) => decode(baseName(url)));
  return names.find((name) => WEIGHTS.test(name)) ?? names[0] ?? "";
}

const idOf = (urls: Urls) => ID_PREFIX + [urls].flat().join(" ");

/** The stored copy, brought up to date. Where none can be kept, the files are read as they lie. */
async function fetchPart(kind: Kind, given: Urls): Promise<Part> {
  const [id, name] = [idOf(given), nameOf(given)];
  const urls = [given].flat().map((url) => new URL(url, ROOT).href);
  const known = findItem(id);
  let files: ItemFile[];
  try {
    const signal = known?.complete ? AbortSignal.timeout(FRESHNESS_MILLISECONDS) : undefined;
    ({ files } = await describeFiles(urls, signal));
  } catch (error) {
    if (known?.complete) return { id, name };
    throw error;
  }

  const same = (file: ItemFile, index: number) => {
    const stored = known?.files[index];
    return file.mark === stored?.mark && (file.bytes ?? stored?.bytes) === stored?.bytes;
  };
  try {
    if (known && !files.every(same)) await remove(known);
    if (await download({ id, kind, name, files })) return { id, name };
  } catch (error) {
    if (!isProblem(error, "full", "refused", "busy")) throw error;
    const partial = findItem(id);
    if (partial) await remove(partial).catch(() => undefined);
  }
  return { name, sources: urls };
}
