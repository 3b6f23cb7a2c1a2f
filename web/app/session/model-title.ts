import type { EngineInfo } from "rwkv-web";
import { strings } from "../i18n/index.js";

const t = strings({ en: { starter: "Starter model" }, zh: { starter: "入门模型" } });

const titleOf = (model?: EngineInfo | null): unknown => Object(model?.defaults).title;

export function isStarter(model?: EngineInfo | null): boolean {
  return titleOf(model) === "Starter model";
}

/** The title in a model's metadata, or else its file's name. */
export function modelTitle(model: EngineInfo): string {
  if (isStarter(model)) return t.starter;
  const title = titleOf(model);
  return typeof title === "string" && title ? title : model.name;
}
