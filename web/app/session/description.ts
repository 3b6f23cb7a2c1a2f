// How every view names a setup and its parts. The names are the library's, so they follow a rename.
import type { EngineInfo } from "rwkv-web";
import { strings } from "../i18n/index.js";
import { findItem, itemName } from "../library/index.js";
import type { Part, Setup } from "./setup.js";

/** The title in the starter model's metadata. */
const STARTER_TITLE = "Starter model";

const t = strings({ en: { starter: STARTER_TITLE }, zh: { starter: "入门模型" } });

export const BACKEND_NAMES: Record<EngineInfo["backend"], string> = {
  webgpu: "WebGPU",
  cpu: "CPU",
};

/** Whether these are the starter's weights, built in or from a file. */
export function isStarter(model?: EngineInfo | null): boolean {
  return model?.defaults.title === STARTER_TITLE;
}

/** The name that a part has now or, if the library does not have it, the one that it came with. */
export function partName(part: Part): string {
  const item = findItem(part.id);
  return item ? itemName(item) : part.name;
}

export function modelName({ model }: Setup): string {
  return model ? partName(model) : t.starter;
}

/** What a setup adds to its model: the adapters in their order, and then the tuned state. */
export function additionsOf({ lora = [], state }: Setup): Part[] {
  const adapters = lora.map(({ part }) => part);
  return state ? [...adapters, state] : adapters;
}

/** The names of a setup's additions. An adapter's has its strength, unless that is 1. */
export function additionNames({ lora = [], state }: Setup): string[] {
  const adapters = lora.map(({ part, strength = 1 }) =>
    strength === 1 ? partName(part) : `${partName(part)} × ${strength}`,
  );
  return state ? [...adapters, partName(state)] : adapters;
}

/**
 * A setup on one line, such as "base.st (int8) + poet.st + calm.state".
 * @param model what to call its model, for use inside a sentence.
 */
export function describeSetup(setup: Setup, model = modelName(setup)): string {
  const { quant = "none" } = setup;
  const base = quant === "none" ? model : `${model} (${quant})`;
  return [base, ...additionNames(setup)].join(" + ");
}
