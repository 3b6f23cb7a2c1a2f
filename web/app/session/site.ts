// `site.json`: what the publisher chose, as `rwkv-web build` wrote it.
import { computed, signal } from "@preact/signals";
import type { Lora, Quant } from "rwkv-web";
import { siteChoicesAddedLater } from "../storage/migrations.js";
import { baseName, type Layout, percentDecode, WEIGHTS_NAME } from "../../downloads/index.js";
import type { Part } from "./setup.js";
import { loaded } from "./state.js";

/** One URL or several, relative to the site. */
export type Urls = string | string[];

export interface SiteConfig {
  title?: string;
  system?: string;
  model?: Urls;
  lora?: (Omit<Lora, "source"> & { source: Urls })[];
  loraAlpha?: number;
  state?: string;
  tokenizer?: string;
  quant?: Quant;
  /** Of the model's file and the state's, if they do not show it. */
  layout?: Layout;
  /** Options of replies, in place of the model's own. */
  defaults?: Record<string, unknown>;
  /** The size and hash of each file that the build copied, by its URL as written above. */
  files?: Record<string, { bytes: number; sha256: string }>;
}

const VERSION = 1;
export const SITE_ROOT = new URL(".", document.baseURI).href;

/** Starts the id of each file of this site in the library. */
export const SITE_ID_PREFIX = `site:${SITE_ROOT} `;

export const site = signal<SiteConfig>({});

export async function readSite(): Promise<void> {
  const config = await fetch(`${SITE_ROOT}site.json`)
    .then((response) => response.json())
    .catch(() => undefined);
  if (config?.version === VERSION) site.value = config;
}

/** The choices that decide what loads, as text: empty for a site that has made none. */
export function siteChoices(): string {
  const { model, lora, state, tokenizer, quant } = site.value;
  // Visitors have this text stored, so its order must stay.
  const choices = [model, lora, state, tokenizer, quant, ...siteChoicesAddedLater(site.value)];
  return choices.some(Boolean) ? JSON.stringify(choices) : "";
}

/** The publisher's options of replies. They suit the site's own model or, if it has none, any. */
export const siteDefaults = computed(() => {
  const { model, defaults = {} } = site.value;
  if (!model || !loaded.value) return defaults;
  return isSiteModelLoaded.value ? defaults : {};
});

/** Whether the last model that loaded is the site's. A visitor's file may have the same name. */
export const isSiteModelLoaded = computed(() => {
  const published = site.value.model;
  const model = loaded.value?.setup.model;
  return !!published && !!model && isSitePart(model) && model.name === nameOf(published);
});

/** Whether a part of a setup, or an item of the library, is one that this site has published. */
export function isSitePart({ id, isPublished }: Pick<Part, "id" | "isPublished">): boolean {
  return isPublished ?? id?.startsWith(SITE_ID_PREFIX) ?? false;
}

/** What published files are called: by the name of the weights among them. */
export function nameOf(urls: Urls): string {
  const names = [urls].flat().map((url) => percentDecode(baseName(url)));
  return names.find((name) => WEIGHTS_NAME.test(name)) ?? names[0] ?? "";
}
