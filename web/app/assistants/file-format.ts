// An assistant as one JSON file. Its small files are inside, and its model is named by hash.
// `py/rwkv_web/cli/static_site/assistants.py` reads the same format.
import type { ItemFile, Layout } from "../../downloads/index.js";
import { EXPORT_FORMATS } from "../files/kinds.js";
import { usableSettings } from "../options/reply-options.js";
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
  /** For a result of tuning: the system prompt that its examples had. */
  tunedSystem?: string;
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

/** A text that is equal for two files whose assistants answer alike, whatever things are called. */
export function behaviourKey(file: AssistantFile): string {
  const { model, quant = "none", loraAlpha, lora = [], state, tokenizer, system } = file;
  const dataOf = (part?: EmbeddedPart) => part?.files.map(({ data }) => data);
  return JSON.stringify([
    model?.files.map(({ sha256 }) => sha256).sort(),
    quant,
    loraAlpha,
    lora.map((adapter) => [dataOf(adapter), adapter.alpha, adapter.strength, adapter.blend]),
    dataOf(state),
    typeof tokenizer === "object" ? dataOf(tokenizer) : tokenizer,
    system ?? "",
    usableSettings(Object(file.defaults)),
  ]);
}
