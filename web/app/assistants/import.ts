// Adding an assistant from its file.
import {
  download,
  hashedFiles,
  type Item,
  type ItemFile,
  type Kind,
  type Layout,
  sha256,
  totalBytes,
} from "../../downloads/index.js";
import { explain } from "../errors/explain.js";
import { formatBytes } from "../i18n/format.js";
import { pageItems } from "../library/index.js";
import { lookUp } from "../models/index.js";
import { importSettings, systemPrompt } from "../options/reply-options.js";
import { assistantName } from "../session/assistant-name.js";
import { QUANTS } from "../session/memory.js";
import { inspectModel } from "../session/model-load.js";
import { python } from "../session/python.js";
import { isGone, loadOptions, type Part, partsOf, type Setup } from "../session/setup.js";
import { type Assistant, assistants } from "../storage/assistant-settings.js";
import { oneOf, text } from "../storage/preference.js";
import { notify, readText } from "../ui/index.js";
import { navigate } from "../ui/route.js";
import { addAssistant, MAX_NAME_LENGTH, setupOf } from "./actions.js";
import { assistantFileOf, contentsOf } from "./export.js";
import {
  type AssistantFile,
  behaviourKey,
  type EmbeddedPart,
  FORMAT,
  MAX_MEGABYTES,
  type ModelReference,
  VERSION,
} from "./file-format.js";
import { t } from "./strings.js";

const MAX_PART_NAME_LENGTH = 200;

/** Adds the assistant in a file, or tells the user why it cannot be added. */
export async function importAssistant(file: File): Promise<void> {
  try {
    const assistant = await readAssistantFile(file);
    const model = assistant.model && (await findStoredModel(assistant.model.files));
    if (assistant.model && !model) return reportMissingModel(file, assistant.model);

    await checkParts(assistant, model);
    const existing = await findSameAssistant(assistant);
    if (existing) {
      navigate("#/assistants");
      notify(t.alreadyHere(existing.name));
      return;
    }

    const id = addAssistant(assistant.name, await setupFrom(assistant, model, storePart));
    systemPrompt.of(id).value = text(assistant.system) ?? "";
    importSettings(id, Object(assistant.defaults));
    navigate("#/assistants");
    notify(t.imported(assistantName(id)));
  } catch (error) {
    const cause = isMalformedFileError(error) ? t.notAssistant : explain(error);
    notify(t.notImported(file.name, cause), { kind: "error" });
  }
}

/** What bad JSON, a field of the wrong type and bad base64 throw as the file is taken apart. */
function isMalformedFileError(error: unknown): boolean {
  return (
    error instanceof SyntaxError || error instanceof TypeError || error instanceof DOMException
  );
}

function reportMissingModel(file: File, model: ModelReference): void {
  const cause = t.getModel(model.name, formatBytes(totalBytes(model)));
  const link = text(model.link);
  const action = link ? { label: t.lookUp, run: () => lookUp(link) } : undefined;
  notify(t.notImported(file.name, cause), { kind: "error", action });
}

async function readAssistantFile(file: File): Promise<AssistantFile> {
  if (file.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
  const json = await readText(file);
  if (json === undefined) throw new Error(t.notUtf8);
  const assistant: AssistantFile = JSON.parse(json);
  if (assistant.format !== FORMAT) throw new Error(t.notAssistant);
  if (assistant.version !== VERSION) throw new Error(t.otherVersion);
  return { ...assistant, name: assistant.name.trim().slice(0, MAX_NAME_LENGTH) || t.assistant };
}

/** Has the engine read the embedded parts. It throws if one is damaged or does not fit the model. */
async function checkParts(assistant: AssistantFile, model: Item | undefined): Promise<void> {
  const setup = await setupFrom(assistant, model, unstoredPart);
  const client = await python();
  const { layout } = await inspectModel(client, setup);
  const { model: files, lora, loraAlpha, state, tokenizer } = await loadOptions(setup);
  await client.check({ model: files, loraAlpha, layout, lora, tokenizer });
  // A state has a layout of its own, but its matrices are square and so fit either way round.
  if (state) await client.check({ model: files, loraAlpha, layout: layout ?? "canonical", state });
}

/** The assistant here that has this name, with or without a number, and would answer the same. */
async function findSameAssistant(file: AssistantFile): Promise<Assistant | undefined> {
  const isNamesake = (name: string) => name === file.name || name.startsWith(`${file.name} (`);
  const namesakes = assistants.value.filter(
    ({ id, name }) => isNamesake(name) && !partsOf(setupOf(id)).some(isGone),
  );
  for (const namesake of namesakes) {
    const own = await assistantFileOf(contentsOf(namesake.id));
    if (behaviourKey(own) === behaviourKey(file)) return namesake;
  }
  return undefined;
}

/** The stored model that has files with these contents, whatever it is called in this browser. */
async function findStoredModel(wanted: readonly ItemFile[]): Promise<Item | undefined> {
  const matchBy = (field: "bytes" | "sha256", files: readonly ItemFile[]) =>
    wanted.every((file) => files.some((own) => own[field] === file[field]));

  for (const item of pageItems.value) {
    if (item.kind !== "model" || !item.complete) continue;
    // Sizes are compared first, since hashing a model takes a while.
    if (matchBy("bytes", item.files) && matchBy("sha256", await hashedFiles(item))) return item;
  }
  return undefined;
}

/** The setup that a file describes, with each embedded part as `toPart` makes it. */
async function setupFrom(
  assistant: AssistantFile,
  model: Item | undefined,
  toPart: (part: EmbeddedPart, kind: Kind) => Part | Promise<Part>,
): Promise<Setup> {
  const { state, tokenizer, loraAlpha } = assistant;
  const lora = [];
  for (const adapter of assistant.lora ?? []) {
    const { alpha, strength, blend } = adapter;
    lora.push({ alpha, strength, blend, part: await toPart(adapter, "adapter") });
  }
  return {
    model: model && { id: model.id, name: model.name, layout: model.layout },
    quant: oneOf(QUANTS)(assistant.quant),
    lora,
    loraAlpha,
    state: state && (await toPart(state, "state")),
    tokenizer: typeof tokenizer === "object" ? await toPart(tokenizer, "vocabulary") : tokenizer,
  };
}

function unstoredPart(part: EmbeddedPart): Part {
  return { name: part.name, sources: filesOf(part) };
}

/** Puts a part into the library. Its id is its files' hashes, so a second import stores no more. */
async function storePart(part: EmbeddedPart, kind: Kind): Promise<Part> {
  const files = filesOf(part);
  const hashes = await Promise.all(files.map((file) => sha256(file)));
  const id = `sha256:${hashes.join(" ")}`;
  const name = part.name.slice(0, MAX_PART_NAME_LENGTH);
  const sizes = files.map((file) => ({ name: file.name, bytes: file.size }));
  const layout = layoutOf(part);
  await download(
    { id, kind, name, files: sizes, layout, tunedSystem: text(part.tunedSystem) },
    files,
  );
  return { id, name, layout };
}

function layoutOf(part: EmbeddedPart): Layout | undefined {
  return oneOf(["canonical", "web-rwkv"] as const)(part.layout);
}

function filesOf(part: EmbeddedPart): File[] {
  return part.files.map(({ name, data }) => new File([fromBase64(data)], name));
}

function fromBase64(data: string): Uint8Array<ArrayBuffer> {
  return Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
}
