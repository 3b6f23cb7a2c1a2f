// An assistant as one JSON file: its small parts inside, and its model by name and hash.
// `py/rwkv_web/cli/static_site/assistants.py` reads the same.
import {
  download,
  hashedFiles,
  type Item,
  type ItemFile,
  type Kind,
  sha256,
  totalBytes,
} from "../../downloads/index.js";
import { findItem, pageItems } from "../library/index.js";
import { explain } from "../errors/explain.js";
import { formatBytes } from "../i18n/format.js";
import { lookUp } from "../models/getting.js";
import { QUANTS } from "../session/memory.js";
import { type Adapter, type Part, type Setup, sourcesOf } from "../session/setup.js";
import { site } from "../session/site.js";
import * as options from "../options/reply-options.js";
import { numberIn, oneOf, text } from "../storage/preference.js";
import { navigate } from "../ui/route.js";
import { fileName, notify, saveFile } from "../ui/index.js";
import { addAssistant, setupOf } from "./actions.js";
import { assistantName } from "../session/assistant-name.js";
import { t } from "./strings.js";

const FORMAT = "rwkv-web-assistant";
const VERSION = 1;
const MAX_MEGABYTES = 300;

interface Inside {
  name: string;
  /** `data` is base64. */
  files: { name: string; data: string }[];
}

interface Exported extends Pick<Setup, "quant" | "loraAlpha"> {
  format: string;
  version: number;
  name: string;
  /** Without one, the starter. */
  model?: { name: string; link?: string; files: ItemFile[] };
  lora?: (Omit<Adapter, "part"> & Inside)[];
  state?: Inside;
  tokenizer?: Inside | "world" | "bytes";
  system?: string;
  /** Options of a request. */
  defaults?: Record<string, unknown>;
}

export async function isAssistant(file: File): Promise<boolean> {
  return /\.json$/i.test(file.name) && (await file.slice(0, 200).text()).includes(`"${FORMAT}"`);
}

export async function exportAssistant(id: string): Promise<void> {
  const dismiss = notify(t.exporting, { sticky: true });
  try {
    const contents = new Blob([JSON.stringify(await written(id), null, 2), "\n"]);
    if (contents.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
    saveFile(`${fileName(assistantName(id))}.assistant.json`, contents);
  } catch (error) {
    notify(t.notExported(explain(error)), { kind: "error" });
  }
  dismiss();
}

async function written(id: string): Promise<Exported> {
  const { model, lora = [], state, tokenizer, quant, loraAlpha } = setupOf(id);
  const system = options.systemPrompt.of(id).value;
  return {
    ...{ format: FORMAT, version: VERSION, name: assistantName(id), quant, loraAlpha },
    system: system === false ? site.value.system : system,
    defaults: {
      ...options.sampling.of(id).value,
      max_tokens: options.maxTokens.of(id).value,
      template: options.template.of(id).value,
      thinking: options.thinking.of(id).value,
      seed: options.seed.of(id).value,
      stop: options.stopsIn(options.stopLines.of(id).value),
    },
    model: model && (await byHash(model)),
    lora: await Promise.all(
      lora.map(async ({ part, ...rest }) => ({ ...rest, ...(await packed(part)) })),
    ),
    state: state && (await packed(state)),
    tokenizer: typeof tokenizer === "object" ? await packed(tokenizer) : tokenizer,
  };
}

/** A URL goes along only from a hub: another may hold a secret. */
async function byHash(part: Part): Promise<Exported["model"]> {
  const item = findItem(part.id);
  if (!item?.complete) throw new Error(t.unstored(part.name));
  const files = (await hashedFiles(item)).map(({ name, bytes, sha256, url }) => ({
    ...{ name, bytes, sha256 },
    url: item.repo && url,
  }));
  return { name: item.name, link: item.repo && item.link, files };
}

async function packed(part: Part): Promise<Inside> {
  const sources = await sourcesOf(part);
  if (!sources.every((source) => source instanceof File)) throw new Error(t.unstored(part.name));
  const files = sources.map(async (file) => ({ name: file.name, data: await base64(file) }));
  return { name: part.name, files: await Promise.all(files) };
}

function base64(file: Blob): Promise<string> {
  const reader = new FileReader();
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve((reader.result as string).split(",").at(-1)!);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export async function importAssistant(file: File): Promise<void> {
  let link: string | undefined;
  try {
    const given = await parsed(file);
    const model = given.model && (await stored(given.model.files));
    if (given.model && !model) {
      link = text(given.model.link);
      throw new Error(t.getModel(given.model.name, formatBytes(totalBytes(given.model))));
    }
    adopt(given, addAssistant(given.name, await unpackedSetup(given, model)));
    navigate("#/assistants");
    notify(t.imported(given.name));
  } catch (error) {
    // Whatever has the wrong shape fails as it is taken apart.
    const isMalformed = [SyntaxError, TypeError, DOMException].some(
      (kind) => error instanceof kind,
    );
    const why = isMalformed ? t.notAssistant : explain(error);
    const action = link ? { label: t.lookUp, run: () => lookUp(link!) } : undefined;
    notify(t.notImported(file.name, why), { kind: "error", action });
  }
}

async function parsed(file: File): Promise<Exported> {
  if (file.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
  const given: Exported = JSON.parse(await file.text());
  if (given.format !== FORMAT) throw new Error(t.notAssistant);
  if (given.version !== VERSION) throw new Error(t.otherVersion);
  return { ...given, name: given.name.trim().slice(0, 60) || t.assistant };
}

/** The model that has these files, whatever it is called here. */
async function stored(wanted: readonly ItemFile[]): Promise<Item | undefined> {
  const holds = (files: ItemFile[], field: "bytes" | "sha256") =>
    wanted.every((file) => files.some((own) => own[field] === file[field]));
  for (const item of pageItems.value.filter(({ kind, complete }) => kind === "model" && complete)) {
    if (holds(item.files, "bytes") && holds(await hashedFiles(item), "sha256")) return item;
  }
}

async function unpackedSetup(given: Exported, model: Item | undefined): Promise<Setup> {
  const { state, tokenizer, loraAlpha } = given;
  const lora = [];
  for (const { alpha, strength, blend, ...inside } of given.lora ?? []) {
    lora.push({ alpha, strength, blend, part: await unpacked(inside, "adapter") });
  }
  return {
    ...{ lora, loraAlpha, quant: oneOf(QUANTS)(given.quant) },
    model: model && { id: model.id, name: model.name },
    state: state && (await unpacked(state, "state")),
    tokenizer: typeof tokenizer === "object" ? await unpacked(tokenizer, "vocabulary") : tokenizer,
  };
}

/** It is known by its hashes, so a second import stores nothing more. */
async function unpacked(inside: Inside, kind: Kind): Promise<Part> {
  const picked = inside.files.map(({ name, data }) => {
    return new File([Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0))], name);
  });
  const id = `sha256:${(await Promise.all(picked.map(sha256))).join(" ")}`;
  const files = picked.map(({ name, size }) => ({ name, bytes: size }));
  const name = inside.name.slice(0, 200);
  await download({ id, kind, name, files }, picked);
  return { id, name };
}

function adopt({ system, defaults }: Exported, id: string): void {
  const given = Object(defaults);
  options.systemPrompt.of(id).value = text(system) ?? "";
  options.sampling.of(id).value = options.readSampling(given)!;
  options.maxTokens.of(id).value = numberIn(options.MAX_TOKENS)(given.max_tokens);
  options.template.of(id).value = oneOf(options.TEMPLATES)(given.template);
  options.thinking.of(id).value = oneOf(options.THINKING)(given.thinking);
  options.seed.of(id).value = numberIn(options.SEED)(given.seed);
  options.stopLines.of(id).value = options.linesOf(given.stop);
}
