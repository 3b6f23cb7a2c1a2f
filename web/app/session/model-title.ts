// How views name the loaded model and its back end.
import type { EngineInfo } from "rwkv-web";
import { strings } from "../i18n/index.js";

/** The title in the starter model's metadata. */
const STARTER_TITLE = "Starter model";

const t = strings({ en: { starter: STARTER_TITLE }, zh: { starter: "入门模型" } });

export const BACKEND_NAMES: Record<EngineInfo["backend"], string> = {
  webgpu: "WebGPU",
  cpu: "CPU",
};

export function isStarter(model?: EngineInfo | null): boolean {
  return model?.defaults.title === STARTER_TITLE;
}

/** The title in a model's metadata, or else its file's name. */
export function modelTitle(model: EngineInfo): string {
  if (isStarter(model)) return t.starter;
  const { title } = model.defaults;
  return typeof title === "string" && title !== "" ? title : model.name;
}
