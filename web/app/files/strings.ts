import { strings } from "../i18n/index.js";

export const t = strings({
  en: {
    notOpened: (names: string) =>
      `Not opened: ${names}. Drop documents on a chat, and examples on Tune.`,
    andOthers: (name: string, count: number) => `${name} and ${count} more`,
  },
  zh: {
    notOpened: (names) => `未打开：${names}。文档请拖到对话中，示例请拖到“微调”中。`,
    andOthers: (name, count) => `${name} 及另外 ${count} 个文件`,
  },
});
