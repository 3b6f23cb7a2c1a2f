import { strings } from "../i18n/index.js";

export const t = strings({
  en: {
    models: "Models",
    completion: "Completion",
    settings: "Settings",
    diagnostics: "Diagnostics",
    views: "Views",
    skip: "Skip to the content",
    openMenu: "Open the menu",
    closeMenu: "Close the menu",
    starter: "Starter model",
    loading: "Loading…",
    noModel: "No model",
    viewFailed: "This part of the page could not be shown. Your chats are safe.",
    reload: "Reload",
  },
  zh: {
    models: "模型",
    completion: "续写",
    settings: "设置",
    diagnostics: "诊断",
    views: "视图",
    skip: "跳到正文",
    openMenu: "打开菜单",
    closeMenu: "关闭菜单",
    starter: "入门模型",
    loading: "正在加载…",
    noModel: "未加载模型",
    viewFailed: "页面的这一部分无法显示。你的对话没有受到影响。",
    reload: "重新加载",
  },
});
