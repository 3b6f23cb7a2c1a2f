// The checks and conversions that only the page can make. Python checks everything else.
import { models } from "../../py/rwkv_web/data/catalogue.json";
import { RwkvError } from "./errors.js";
import type { LoadOptions, Lora, ProgressOptions } from "./rwkv-web.js";

const TOKENIZER_NAME = /^(world|bytes)$/i;

/** The name of a value's built-in class. Unlike `instanceof`, it works across frames. */
export function classNameOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

export function isBlob(value: unknown): value is Blob {
  return ["Blob", "File"].includes(classNameOf(value));
}

/** Returns the options, or throws if they are not a plain object. */
export function requireObject<Options>(options: Options, what = "The options"): Options {
  if (classNameOf(options) === "Object") return options;
  throw new RwkvError("option", `${what} must be an object, with a name for each value.`);
}

/** Separates the options that go to Python from the handlers, which stay in the page. */
export function splitHandlers<Options extends ProgressOptions>(
  options: Options,
): [Omit<Options, keyof ProgressOptions>, ProgressOptions] {
  const { signal, onProgress, ...rest } = requireObject(options);
  if (signal != null && classNameOf(signal) !== "AbortSignal") {
    throw new RwkvError("option", "signal must be an AbortSignal.");
  }
  if (onProgress != null && typeof onProgress !== "function") {
    throw new RwkvError("option", "onProgress must be a function.");
  }
  return [rest, { signal, onProgress }];
}

/** Throws for the first option that is not among `known`. */
export function refuseUnknown(options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  throw new RwkvError("option", `Unknown option "${unknown}". Use ${known.join(", ")}.`);
}

/** Makes URLs absolute: the worker would resolve them against its own address, not the page's. */
export function resolveSources(source: unknown, nested = false): unknown {
  if (source == null || isBlob(source)) return source;
  if (typeof source === "string" || classNameOf(source) === "URL") {
    return resolveUrl(String(source)).href;
  }
  const isList = typeof source === "object" && Symbol.iterator in source;
  if (isList && !nested && !ArrayBuffer.isView(source)) {
    return Array.from(source as Iterable<unknown>, (entry) => resolveSources(entry, true));
  }
  throw new RwkvError(
    "option",
    "A file must be given as a URL, a File or a Blob. Wrap bytes in `new Blob([bytes])`.",
  );
}

/** As `resolveSources`, but a catalogue name stays as it is, for Python to look up. */
export function resolveModel(model: unknown): unknown {
  return typeof model === "string" && isCatalogueName(model) ? model : resolveSources(model);
}

function isCatalogueName(text: string): boolean {
  const name = text
    .trim()
    .toLowerCase()
    .replace(/^modelscope:/, "");
  return models.some((entry) => entry.name === name);
}

/** An absolute URL, from one that may be relative to the page. */
export function resolveUrl(url: string | URL): URL {
  const base = typeof document === "undefined" ? location.href : document.baseURI;
  if (url !== "" && URL.canParse(url, base)) return new URL(url, base);
  throw new RwkvError("option", `"${String(url)}" is not a URL.`);
}

export function resolveLora(lora: readonly Lora[]): unknown {
  const list: unknown = lora;
  if (!Array.isArray(list)) {
    throw new RwkvError("option", "lora must be an array of { source, alpha } objects.");
  }
  return lora.map((adapter) => ({
    ...requireObject(adapter, "Each entry of lora"),
    source: resolveSources(adapter.source),
  }));
}

/** The options of `load`, checked, and with every URL absolute. */
export function resolveLoadOptions(options: LoadOptions): LoadOptions {
  refuseUnknown(options, LOAD_OPTIONS);
  const { model, lora, state, tokenizer } = options;
  const isBuiltIn = typeof tokenizer === "string" && TOKENIZER_NAME.test(tokenizer);
  return {
    ...options,
    model: resolveModel(model),
    lora: lora == null ? undefined : resolveLora(lora),
    state: resolveSources(state),
    tokenizer: isBuiltIn ? tokenizer.toLowerCase() : resolveSources(tokenizer),
  } as LoadOptions;
}

const LOAD_OPTIONS = [
  "model",
  "backend",
  "quant",
  "lora",
  "loraAlpha",
  "state",
  "tokenizer",
  "layout",
  "runAhead",
  "cache",
  "modelId",
  "onProgress",
  "signal",
] satisfies (keyof LoadOptions)[];
