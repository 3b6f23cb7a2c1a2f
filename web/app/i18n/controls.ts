// The labels of the controls that set the engine's load options. Error messages name them too.
import { strings } from "./index.js";

export const controlLabels = strings({
  en: {
    lora: "Add an adapter…",
    alpha: "Alpha",
    state: "Choose a state…",
    tokenizer: "Choose a vocabulary…",
    quant: "Quantisation",
  },
  zh: {
    lora: "添加适配器…",
    alpha: "Alpha",
    state: "选择状态…",
    tokenizer: "选择词表…",
    quant: "量化",
  },
});
