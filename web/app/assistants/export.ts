// Saving an assistant as a file.
import { hashedFiles } from "../../downloads/index.js";
import { explain } from "../errors/explain.js";
import { findItem } from "../library/index.js";
import { exportSettings, systemPromptOf } from "../options/reply-options.js";
import { assistantName } from "../session/assistant-name.js";
import { type Adapter, type Part, type Setup, sourcesOf } from "../session/setup.js";
import { fileName, notify, saveFile } from "../ui/index.js";
import { setupOf } from "./actions.js";
import {
  type AssistantFile,
  type EmbeddedPart,
  FORMAT,
  MAX_MEGABYTES,
  type ModelReference,
  VERSION,
} from "./file-format.js";
import { t } from "./strings.js";

/** All that makes an assistant. */
export interface AssistantContents {
  name: string;
  setup: Setup;
  system?: string;
  /** Its settings, under the names of a request's options. */
  defaults: Record<string, unknown>;
}

export function contentsOf(id: string): AssistantContents {
  return {
    name: assistantName(id),
    setup: setupOf(id),
    system: systemPromptOf(id),
    defaults: exportSettings(id),
  };
}

/** Hands an assistant's file to the browser's downloads, or tells the user why it cannot. */
export async function saveAssistantFile(assistant: AssistantContents): Promise<void> {
  const dismissProgress = notify(t.exporting, { sticky: true });
  try {
    const contents = new Blob([JSON.stringify(await assistantFileOf(assistant), null, 2), "\n"]);
    if (contents.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
    saveFile(`${fileName(assistant.name)}.assistant.json`, contents);
  } catch (error) {
    notify(t.notExported(explain(error)), { kind: "error" });
  }
  dismissProgress();
}

export async function assistantFileOf(assistant: AssistantContents): Promise<AssistantFile> {
  const { name, setup, system, defaults } = assistant;
  const { model, lora = [], state, tokenizer, quant, loraAlpha } = setup;
  return {
    format: FORMAT,
    version: VERSION,
    name,
    quant,
    loraAlpha,
    system,
    defaults,
    model: model && (await referToModel(model)),
    lora: await Promise.all(lora.map(embedAdapter)),
    state: state && (await embed(state)),
    tokenizer: typeof tokenizer === "object" ? await embed(tokenizer) : tokenizer,
  };
}

async function referToModel(model: Part): Promise<ModelReference> {
  const item = findItem(model.id);
  if (!item?.complete) throw new Error(t.unstored(model.name));
  // Only a hub's addresses go into the file. Any other may hold a secret.
  const isFromHub = Boolean(item.repo);
  const files = (await hashedFiles(item)).map(({ name, bytes, sha256, url }) => {
    return { name, bytes, sha256, url: isFromHub ? url : undefined };
  });
  return { name: item.name, link: isFromHub ? item.link : undefined, files };
}

async function embedAdapter({ part, ...factors }: Adapter) {
  return { ...factors, ...(await embed(part)) };
}

async function embed(part: Part): Promise<EmbeddedPart> {
  const files = [];
  for (const source of await sourcesOf(part)) {
    if (!(source instanceof File)) throw new Error(t.unstored(part.name));
    files.push({ name: source.name, data: await toBase64(source) });
  }
  const { name = part.name, tunedSystem } = findItem(part.id) ?? {};
  return { name, files, layout: part.layout ?? undefined, tunedSystem };
}

function toBase64(file: Blob): Promise<string> {
  const reader = new FileReader();
  return new Promise((resolve, reject) => {
    // The result is "data:TYPE;base64,DATA".
    reader.onload = () => resolve((reader.result as string).split(",").at(-1)!);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
