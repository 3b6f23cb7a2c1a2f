import { strings } from "../../i18n/index.js";

export const t = strings({
  en: {
    title: "Another tab uses another model",
    inUse: (theirs: string, wanted: string) =>
      `This site’s tabs share one model, and now use “${theirs}”. You can switch them all to “${wanted}”, which ends any reply that they are writing, or load it for this tab alone. Every tab keeps its chats.`,
    memory: (size: string) => `Loading both takes about ${size} more memory.`,
    tooMuch: "That is probably more than this device has to spare.",
    stopsTuning: "Switching also stops the tuning run in another tab. Its progress is saved.",
    betweenSentences: " ",
    backends: { auto: "best back end", webgpu: "WebGPU", cpu: "CPU" },
    both: "Load both",
    switchAll: "Switch all tabs",
    switched: (name: string) =>
      `Another tab has switched all tabs to “${name}”. Your chats are kept.`,
    failingOver: "The tab that held the model has gone. Loading it again…",
  },
  zh: {
    title: "另一个标签页在用别的模型",
    inUse: (theirs: string, wanted: string) =>
      `本站的标签页共用一个模型，目前用的是“${theirs}”。你可以把所有标签页都切换到“${wanted}”（它们正在生成的回复会就此结束），也可以只为本标签页另行加载。各标签页的对话都会保留。`,
    memory: (size: string) => `同时加载两个会多占用约 ${size} 内存。`,
    tooMuch: "这很可能超出本设备的可用内存。",
    stopsTuning: "切换还会停止另一个标签页中的微调，其进度会被保存。",
    betweenSentences: "",
    backends: { auto: "自动选择后端", webgpu: "WebGPU", cpu: "CPU" },
    both: "同时加载两个",
    switchAll: "切换所有标签页",
    switched: (name: string) => `另一个标签页已把所有标签页切换到“${name}”。你的对话都还在。`,
    failingOver: "持有模型的标签页已离开，正在重新加载模型…",
  },
});
