// An assistant as one JSON file. Its small files are inside, and its model is named by hash.
// `py/rwkv_web/cli/static_site/assistants.py` reads the same format.
import type { ItemFile, Layout } from "../../downloads/index.js";
import { EXPORT_FORMATS } from "../files/kinds.js";
import type { Adapter, Setup } from "../session/setup.js";

export const FORMAT = EXPORT_FORMATS.assistant;
export const VERSION = 1;
export const MAX_MEGABYTES = 300;

/** An adapter, a state or a vocabulary, with its files' contents. */
export interface EmbeddedPart {
  name: string;
  /** `data` is base64. */
  files: { name: string; data: string }[];
  /** The user's answer, for a state whose file does not show its layout. */
  layout?: Layout;
}

export interface ModelReference {
  name: string;
  /** Its page on a hub. */
  link?: string;
  files: ItemFile[];
}

export interface AssistantFile extends Pick<Setup, "quant" | "loraAlpha"> {
  format: string;
  version: number;
  name: string;
  /** Missing for the starter model. */
  model?: ModelReference;
  lora?: (Omit<Adapter, "part"> & EmbeddedPart)[];
  state?: EmbeddedPart;
  tokenizer?: EmbeddedPart | "world" | "bytes";
  system?: string;
  /** The assistant's settings, under the names of a request's options. */
  defaults?: Record<string, unknown>;
}
