import { strings } from "../i18n/index.js";

export const t = strings({
  en: {
    close: "Close",
    cancel: "Cancel",
    save: "Save",
    dismiss: "Dismiss",
    copy: "Copy",
    copied: "Copied",
    copyRefused: "The browser did not allow copying. Select the text and copy it yourself.",
    outOfRange: (min: string, max: string, whole: boolean) =>
      `Not saved. Give a ${whole ? "whole " : ""}number from ${min} to ${max}.`,
  },
  zh: {
    close: "关闭",
    cancel: "取消",
    save: "保存",
    dismiss: "关闭提示",
    copy: "复制",
    copied: "已复制",
    copyRefused: "浏览器不允许复制。请选中文字后手动复制。",
    outOfRange: (min, max, whole) =>
      `未保存。请输入 ${min} 到 ${max} 之间的${whole ? "整数" : "数"}。`,
  },
});
