// The checks and conversions that only the page can make. Python checks everything else.
import { models } from "../../py/rwkv_web/data/catalogue.json";
import { RwkvError } from "./errors.js";
import type { LoadOptions, Lora, ProgressOptions } from "./rwkv-web.js";

const TOKENIZER_NAME = /^(world|bytes)$/i;
const TYPED_ARRAY = /^(Int\d+|Uint\d+|Float32|Float64)Array$/;
const MAX_ENTRIES = 2 ** 22; // The most tokens that a call may read.
const MAX_DEPTH = 200; // A schema may nest 64 deep, with two levels for each.

/** Unlike `instanceof`, this also knows the values of another frame. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

const isBlob = (value: unknown) => ["Blob", "File"].includes(kindOf(value));

export function requireObject<Options>(options: Options, what = "The options"): Options {
  if (kindOf(options) === "Object") return options;
  throw new RwkvError("option", `${what} must be an object, with a name for each value.`);
}

/** Parts the options that stay in the page from those that go to Python. */
export function split<Options extends ProgressOptions>(
  options: Options,
): [Omit<Options, keyof ProgressOptions>, ProgressOptions] {
  const { signal, onProgress, ...rest } = requireObject(options);
  if (signal != null && kindOf(signal) !== "AbortSignal") {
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

/**
 * The copy that goes to the worker, which no Proxy can. Objects become Maps, since Pyodide takes one
 * with a `constructor` for no plain object. What it cannot convert, or would take minutes to, is
 * refused. `name` is the option's.
 */
export function plainCopy(value: unknown, name = "", depth = 0): unknown {
  if (Object(value) !== value && typeof value !== "symbol") return value;
  const refusal = (problem: string) => new RwkvError("option", `${name} ${problem}.`);
  const kind = kindOf(value);
  if (TYPED_ARRAY.test(kind) || isBlob(value)) return value;
  if (depth > MAX_DEPTH) throw refusal("holds itself, or is nested too deeply");
  if (Array.isArray(value)) {
    if (value.length > MAX_ENTRIES) {
      throw refusal(`has more than ${MAX_ENTRIES.toLocaleString("en")} entries`);
    }
    return Array.from(value, (entry) => plainCopy(entry, name, depth + 1));
  }
  if (kind !== "Object") {
    throw refusal(`must be plain data, not ${kind}${kind === "Promise" ? ": await it" : ""}`);
  }
  const entries = Object.entries(value as object);
  return new Map(entries.map(([key, entry]) => [key, plainCopy(entry, name || key, depth + 1)]));
}

/** Makes URLs absolute: the worker would resolve them against its own address, not the page's. */
export function resolveSources(source: unknown, nested = false): unknown {
  if (source == null || isBlob(source)) return source;
  if (typeof source === "string" || kindOf(source) === "URL")
    return resolveUrl(String(source)).href;
  const isList = typeof source === "object" && Symbol.iterator in source;
  if (isList && !nested && !ArrayBuffer.isView(source)) {
    return Array.from(source as Iterable<unknown>, (entry) => resolveSources(entry, true));
  }
  throw new RwkvError(
    "option",
    "A file must be given as a URL, a File or a Blob. Wrap bytes in `new Blob([bytes])`.",
  );
}

/** A catalogue name is for Python to look up. A file of such a name is given as `./name`. */
export function resolveModel(model: unknown): unknown {
  const name = typeof model === "string" && model.trim().replace(/^modelscope:/i, "");
  const listed = name && models.some((entry) => entry.name === name.toLowerCase());
  return listed ? model : resolveSources(model);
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
  const named = typeof tokenizer === "string" && TOKENIZER_NAME.test(tokenizer);
  return {
    ...options,
    model: resolveModel(model),
    lora: lora == null ? undefined : resolveLora(lora),
    state: resolveSources(state),
    tokenizer: named ? tokenizer.toLowerCase() : resolveSources(tokenizer),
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
  "onProgress",
  "signal",
] satisfies (keyof LoadOptions)[];
