// The checks and conversions that only the page can make. Python checks everything else.
import { RwkvError } from "./errors.js";
import type { LoadOptions, Lora, ProgressOptions } from "./rwkv-web.js";

const TOKENIZER_NAMES: unknown[] = ["world", "bytes"];
const TYPED_ARRAY = /^(Int\d+|Uint\d+|Float32|Float64)Array$/;
const MAX_ENTRIES = 2 ** 22; // The most tokens that a call may read.
const MAX_DEPTH = 200; // A schema may nest 64 deep, with two levels for each.

export function requireObject<Options>(options: Options, what = "The options"): Options {
  if (Object.prototype.toString.call(options) === "[object Object]") return options;
  throw new RwkvError("option", `${what} must be an object, with a name for each value.`);
}

/** Parts the options that stay in the page from those that go to Python. */
export function split<Options extends ProgressOptions>(
  options: Options,
): [Omit<Options, keyof ProgressOptions>, ProgressOptions] {
  const { signal, onProgress, ...rest } = requireObject(options);
  if (signal != null && !(signal instanceof AbortSignal)) {
    throw new RwkvError("option", "signal must be an AbortSignal.");
  }
  if (onProgress != null && typeof onProgress !== "function") {
    throw new RwkvError("option", "onProgress must be a function.");
  }
  return [rest, { signal, onProgress }];
}

export function refuseUnknown(options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  throw new RwkvError("option", `Unknown option "${unknown}". Use ${known.join(", ")}.`);
}

/** Refuses what Pyodide cannot convert, or would take minutes to. `name` is the option's. */
export function requirePlain(value: unknown, name = "", depth = 0): void {
  if (typeof value !== "object" || value === null || value instanceof Blob) return;
  const refusal = (problem: string) => new RwkvError("option", `${name} ${problem}.`);
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (TYPED_ARRAY.test(kind)) return;
  if (depth > MAX_DEPTH) throw refusal("holds itself, or is nested too deeply");
  if (Array.isArray(value)) {
    if (value.length > MAX_ENTRIES) {
      throw refusal(`has more than ${MAX_ENTRIES.toLocaleString("en")} entries`);
    }
    for (const entry of value) requirePlain(entry, name, depth + 1);
  } else if (kind === "Object") {
    for (const [key, entry] of Object.entries(value)) requirePlain(entry, name || key, depth + 1);
  } else {
    throw refusal(`must be plain data, not ${kind}${kind === "Promise" ? ": await it" : ""}`);
  }
}

/** Makes URLs absolute: the worker would resolve them against its own address, not the page's. */
export function resolveSources(source: unknown, nested = false): unknown {
  if (source == null || source instanceof Blob) return source;
  if (typeof source === "string" || source instanceof URL) return resolveUrl(source).href;
  const isList = typeof source === "object" && Symbol.iterator in source;
  if (isList && !nested && !ArrayBuffer.isView(source)) {
    return Array.from(source as Iterable<unknown>, (entry) => resolveSources(entry, true));
  }
  throw new RwkvError(
    "option",
    "A file must be given as a URL, a File or a Blob. Wrap bytes in `new Blob([bytes])`.",
  );
}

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

export function resolveLoadOptions(options: LoadOptions): LoadOptions {
  refuseUnknown(options, LOAD_OPTIONS);
  const { model, lora, state, tokenizer } = options;
  return {
    ...options,
    model: resolveSources(model),
    lora: lora == null ? undefined : resolveLora(lora),
    state: resolveSources(state),
    tokenizer: TOKENIZER_NAMES.includes(tokenizer) ? tokenizer : resolveSources(tokenizer),
  } as LoadOptions;
}

const LOAD_OPTIONS = [
  "model",
  "backend",
  "quant",
  "lora",
  "state",
  "tokenizer",
  "layout",
  "onProgress",
  "signal",
] satisfies (keyof LoadOptions)[];
