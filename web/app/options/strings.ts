import { strings } from "../i18n/index.js";

export const t = strings({
  en: {
    stop: "Stop texts",
    stopHint: "One to a line; \\n is a line break. Chats and completions end before any of them.",
    tooManyStops: (count: number, length: string) =>
      `Not saved. Give at most ${count}, of up to ${length} characters each.`,
  },
  zh: {
    stop: "停止文本",
    stopHint: "每行一个，\\n 表示换行。对话和续写遇到其中任何一个即停止。",
    tooManyStops: (count, length) => `未保存。最多 ${count} 个，每个不超过 ${length} 个字符。`,
  },
});
