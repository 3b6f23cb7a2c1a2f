// How a reply names the loaded model.
import type { EngineInfo } from "rwkv-web";
import { modelName } from "./description.js";
import { loaded } from "./state.js";

export { isStarter } from "./description.js";

export function modelTitle(model: EngineInfo): string {
  return loaded.value ? modelName(loaded.value.setup) : model.name;
}
