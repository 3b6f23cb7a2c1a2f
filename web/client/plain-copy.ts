// The copy of a call's options that is posted to the worker.
import { messageOf, RwkvError } from "./errors.js";
import { isBlob, classNameOf } from "./options.js";

/** Filled in by the build, from the engine's own limits. */
declare const COPY_LIMITS: { depth: number; entries: number };

const TYPED_ARRAY = /^(Int\d+|Uint\d+|Float32|Float64)Array$/;

/** A call's options as they are posted. A copy that was made earlier passes as it is. */
export function copyOptions(options: object): Map<string, unknown> {
  if (options instanceof Map) return options;
  try {
    return plainCopy(options) as Map<string, unknown>;
  } catch (error) {
    throw error instanceof RwkvError ? error : notPlainError(error);
  }
}

/** As `copyOptions`, with copies of the typed arrays too, for a call that is not posted at once. */
export function snapshotOptions(options: object): Map<string, unknown> {
  const copy = copyOptions(options);
  try {
    return structuredClone(copy);
  } catch (error) {
    throw notPlainError(error);
  }
}

export function notPlainError(cause: unknown): RwkvError {
  return new RwkvError("option", `The options must be plain data: ${messageOf(cause)}`);
}

/**
 * A deep copy that `postMessage` and Pyodide can take, even of data behind a Proxy.
 *
 * Objects become Maps, since Pyodide does not convert an object that has a key `constructor`.
 * What it cannot convert, or would take minutes to, is refused.
 *
 * @param option the name of the option that holds `value`, for messages
 */
export function plainCopy(value: unknown, option = "", depth = 0): unknown {
  if (isPlainPrimitive(value)) return value;
  const kind = classNameOf(value);
  if (TYPED_ARRAY.test(kind) || isBlob(value)) return value;

  const refusal = (problem: string) => new RwkvError("option", `${option} ${problem}.`);
  if (depth > COPY_LIMITS.depth) throw refusal("holds itself, or is nested too deeply");
  if (Array.isArray(value)) {
    if (value.length > COPY_LIMITS.entries) {
      throw refusal(`has more than ${COPY_LIMITS.entries.toLocaleString("en")} entries`);
    }
    return Array.from(value, (entry) => plainCopy(entry, option, depth + 1));
  }
  if (kind === "Promise") throw refusal("must be plain data, not Promise: await it");
  if (kind !== "Object") throw refusal(`must be plain data, not ${kind}`);

  const copy = new Map<string, unknown>();
  for (const [key, entry] of Object.entries(value as object)) {
    copy.set(key, plainCopy(entry, option || key, depth + 1));
  }
  return copy;
}

function isPlainPrimitive(value: unknown): boolean {
  return value === null || !["object", "function", "symbol"].includes(typeof value);
}
