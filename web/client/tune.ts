// The client's calls for tuning and evaluation. Python checks the values of their options.
import type { Connection } from "./connection.js";
import { RwkvError } from "./errors.js";
import {
  classNameOf,
  refuseUnknown,
  requireObject,
  resolveModel,
  resolveSources,
  splitHandlers,
} from "./options.js";
import type * as Api from "./rwkv-web.js";

const READING_OPTIONS = [
  "examples",
  "maxLength",
  "template",
  "thinking",
  "system",
  "choices",
  "state",
  "lora",
  "signal",
] as const;

// prettier-ignore
const TUNING_OPTIONS = [
  ...READING_OPTIONS, "method", "rank", "alpha", "matrices", "steps", "batch", "learningRate",
  "finalLearningRate", "warmup", "clip", "seed", "heldOut", "heldOutEvery", "resume", "saveEvery",
  "onStep", "onSave", "stop", "beta", "ordinary", "ordinaryLimit",
] satisfies (keyof Api.TuneOptions)[];

type TuningCalls = Pick<Api.Engine, "tune" | "estimateTuning" | "previewExamples" | "evaluate">;

/** A run as the worker sends it, with its file still as bytes. */
type WorkerRun = Omit<Api.TuneRun, "file"> & { file: Uint8Array<ArrayBuffer> };

export function tuningCalls(connection: Connection): TuningCalls {
  async function call<Result>(
    method: string,
    options: Api.ReadingOptions & Api.StartingOptions,
    runHandlers = {},
  ) {
    const [{ examples, state, ...others }, handlers] = splitHandlers(options);
    const request = {
      ...others,
      examples: resolveExamples(examples),
      state: ArrayBuffer.isView(state) ? state : resolveSources(state),
    };
    return connection.call<Result>(method, request, { ...handlers, ...runHandlers });
  }

  return {
    async tune(options) {
      const { settings, handlers } = splitTuneOptions(options);
      const request = { ...settings, sendSaves: handlers.onSave != null };
      const run = await call<WorkerRun>("tune", request, handlers);
      return { ...run, file: new File([run.file], `tuned-${run.method}.pth`) };
    },
    async estimateTuning(options) {
      return call("estimateTuning", splitTuneOptions(options).settings);
    },
    async previewExamples(options) {
      refuseUnknown(requireObject(options), [...READING_OPTIONS, "first", "count"]);
      return call("previewExamples", options);
    },
    async evaluate(options) {
      const known = [...READING_OPTIONS, "against", "onProgress"];
      refuseUnknown(requireObject(options), known);
      const { against } = options;
      const request = {
        ...options,
        against: against === "unquantised" ? against : resolveModel(against),
      };
      return call("evaluate", request);
    },
  };
}

/** Separates the settings, which go to Python, from the callbacks and `stop`, which stay here. */
function splitTuneOptions(options: Api.TuneOptions) {
  refuseUnknown(requireObject(options), TUNING_OPTIONS);
  const { onStep, onSave, stop, heldOut, ordinary, ...others } = options;
  for (const [name, callback] of Object.entries({ onStep, onSave })) {
    if (callback != null && typeof callback !== "function") {
      throw new RwkvError("option", `${name} must be a function.`);
    }
  }
  if (stop != null && classNameOf(stop) !== "AbortSignal") {
    throw new RwkvError("option", "stop must be an AbortSignal.");
  }
  const isShareOrFlag = typeof heldOut === "number" || typeof heldOut === "boolean";
  return {
    settings: {
      ...others,
      heldOut: isShareOrFlag ? heldOut : resolveExamples(heldOut),
      ordinary: resolveExamples(ordinary),
    },
    handlers: { onStep, onSave, stop },
  };
}

/** Rows pass as they are. A file, or a list of files, gets absolute URLs. */
function resolveExamples(examples: unknown): unknown {
  const isRow = (entry: unknown) => Array.isArray(entry) || classNameOf(entry) === "Object";
  if (Array.isArray(examples) && examples.some(isRow)) return examples;
  return resolveSources(examples);
}
