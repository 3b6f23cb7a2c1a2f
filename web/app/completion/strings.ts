import { strings } from "../i18n/index.js";

export const t = strings({
  en: {
    intro: "The model carries on from your text, with no chat template. This suits base models.",
    prompt: "Text to complete",
    complete: "Complete",
    continue: "Continue",
    stop: "Stop",
    length: "Tokens to write",
    probabilities: "Show probabilities",
    result: "Result",
    waiting: "Waiting for the model…",
    ended: "The model ended the text.",
    speed: (rate: string) => `${rate} tokens/s`,
    token: (position: number, count: number) => `Token ${position} of ${count}`,
    previous: "Previous token",
    next: "Next token",
    inspectorHint:
      "The redder a token, the less the model expected it. Pick a token to see its alternatives, and pick one of those to go on from there.",
    alternatives: "Alternatives",
    endOfText: "end of text",
  },
  zh: {
    intro: "模型会接着你的文字往下写，不使用对话模板。适合基础模型。",
    prompt: "要续写的文字",
    complete: "续写",
    continue: "继续",
    stop: "停止",
    length: "生成的词元数",
    probabilities: "显示概率",
    result: "结果",
    waiting: "正在等待模型…",
    ended: "模型结束了这段文字。",
    speed: (rate) => `${rate} 词元/秒`,
    token: (position, count) => `第 ${position} 个词元，共 ${count} 个`,
    previous: "上一个词元",
    next: "下一个词元",
    inspectorHint:
      "颜色越红，模型越觉得意外。点选一个词元可查看其他候选，再点选候选即可从那里继续写。",
    alternatives: "候选",
    endOfText: "文本结束",
  },
});
