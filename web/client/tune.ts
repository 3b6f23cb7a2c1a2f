// Tuning and measuring: the checks that only the page can make, and a run's callbacks.
import type { Connection } from "./connection.js";
import { RwkvError } from "./errors.js";
import {
  kindOf,
  refuseUnknown,
  requireObject,
  resolveModel,
  resolveSources,
  split,
} from "./options.js";
import type * as Api from "./rwkv-web.js";

const READING = ["examples", "maxLength", "template", "thinking", "signal"] as const;

// prettier-ignore
const TUNING = [
  ...READING, "method", "rank", "alpha", "matrices", "steps", "batch", "learningRate",
  "finalLearningRate", "warmup", "clip", "seed", "heldOut", "heldOutEvery", "resume", "saveEvery",
  "onStep", "onSave", "stop", "state",
] satisfies (keyof Api.TuneOptions)[];

type Calls = Pick<Api.Engine, "tune" | "estimateTuning" | "previewExamples" | "evaluate">;

export function tuningCalls(connection: Connection): Calls {
  async function call<Result>(
    method: string,
    options: Api.ReadingOptions & Api.StartingOptions,
    events = {},
  ) {
    const [{ examples, state, ...rest }, handlers] = split(options);
    const start = ArrayBuffer.isView(state) ? state : resolveSources(state);
    const request = { ...rest, examples: resolveExamples(examples), state: start };
    return connection.call<Result>(method, request, { ...handlers, ...events });
  }

  return {
    async tune(options) {
      const [settings, events] = splitRun(options);
      const request = { ...settings, sendSaves: !!events.onSave };
      type Ended = Omit<Api.TuneRun, "file"> & { file: Uint8Array<ArrayBuffer> };
      const run = await call<Ended>("tune", request, events);
      return { ...run, file: new File([run.file], `tuned-${run.method}.pth`) };
    },
    estimateTuning: async (options) => call("estimateTuning", splitRun(options)[0]),
    async previewExamples(options) {
      refuseUnknown(requireObject(options), [...READING, "first", "count"]);
      return call("previewExamples", options);
    },
    async evaluate(options) {
      refuseUnknown(requireObject(options), [...READING, "state", "against", "onProgress"]);
      const { against } = options;
      const request = {
        ...options,
        against: against === "unquantised" ? against : resolveModel(against),
      };
      return call("evaluate", request);
    },
  };
}

function splitRun(options: Api.TuneOptions) {
  refuseUnknown(requireObject(options), TUNING);
  const { onStep, onSave, stop, heldOut, ...rest } = options;
  for (const [name, given] of Object.entries({ onStep, onSave })) {
    if (given != null && typeof given !== "function") {
      throw new RwkvError("option", `${name} must be a function.`);
    }
  }
  if (stop != null && kindOf(stop) !== "AbortSignal") {
    throw new RwkvError("option", "stop must be an AbortSignal.");
  }
  const held = ["number", "boolean"].includes(typeof heldOut) ? heldOut : resolveExamples(heldOut);
  return [
    { ...rest, heldOut: held },
    { onStep, onSave, stop },
  ] as const;
}

function resolveExamples(examples: unknown): unknown {
  return Array.isArray(examples) ? examples : resolveSources(examples, true);
}
