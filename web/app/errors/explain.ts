// The words for a failure: its cause, and what to do next. The engine's own come ready made.
import { type ErrorCode, type MessagePart, RwkvError } from "rwkv-web";
import { language, strings } from "../i18n/index.js";
import { DownloadError, type DownloadReason } from "../../downloads/index.js";
import { formatDuration } from "../i18n/format.js";
import { controlLabels } from "../i18n/controls.js";

const words = strings<Record<DownloadReason, (subject: string) => string>>({
  en: {
    "bad-address": (text) =>
      `“${text}” is not a URL, a Hugging Face link or owner/repo. For a file on this device, use “Choose files”.`,
    network: (host) =>
      `The connection to ${host} failed, or that server does not let other sites read its files (CORS). Check the connection and try again.`,
    "not-found": (name) =>
      `The server does not have ${name} (404). It may have been renamed or removed.`,
    "no-repository": (name) => `The hub has no public repository ${name}. Check the spelling.`,
    gated: (name) => `${name} needs a sign-in. Download it yourself, and open the file here.`,
    "rate-limited": (seconds) =>
      `The server has had too many requests (429). Try again in ${formatDuration(Number(seconds))}.`,
    server: (status) => `The server failed (${status}). Try again later.`,
    "web-page": (name) =>
      `The server sent a web page in place of ${name}, perhaps a sign-in page. Check the address and the network.`,
    "wrong-size": (name) =>
      `The server sent ${name} at another size than it should have. Try again later.`,
    "wrong-hash": (name) =>
      `${name} arrived damaged: its SHA-256 is not the published one, so it was thrown away. Try again.`,
    unreadable: (name) => `${name} has moved or changed since it was chosen. Choose it again.`,
    evicted: (name) => `The browser no longer has all of ${name}. Delete it, and get it again.`,
    changed: (name) => `${name} changed on the server while it was read. Try again.`,
    "wrong-range": (name) => `The server sent the wrong part of ${name}. Try again later.`,
    busy: () => "Another tab is working on this file. Pause it there, or close that tab.",
    "storage-full": () =>
      "The browser's storage is full. Delete a model or free some disk space, then try again.",
    "storage-refused": () =>
      "This browser does not let the page store files, as in a private window or without HTTPS. A model still runs from a file or an address, but is not kept.",
  },
  zh: {
    "bad-address": (text) =>
      `“${text}”不是网址、Hugging Face 链接或 owner/repo。本机文件请用“选择文件”。`,
    network: (host) =>
      `无法连接 ${host}，或该服务器不允许其他网站读取文件（CORS）。请检查网络后重试。`,
    "not-found": (name) => `服务器上没有 ${name}（404），它可能已改名或被删除。`,
    "no-repository": (name) => `模型站上没有公开仓库 ${name}。请检查拼写。`,
    gated: (name) => `${name} 需要登录才能获取。请自行下载，再在这里打开文件。`,
    "rate-limited": (seconds) =>
      `请求过于频繁（429）。请在 ${formatDuration(Number(seconds))}后重试。`,
    server: (status) => `服务器出错（${status}）。请稍后重试。`,
    "web-page": (name) => `服务器返回的是网页而不是 ${name}，可能是登录页。请检查地址和网络。`,
    "wrong-size": (name) => `服务器返回的 ${name} 大小不对。请稍后重试。`,
    "wrong-hash": (name) => `${name} 已损坏：SHA-256 与模型站的不一致，已丢弃。请重试。`,
    unreadable: (name) => `${name} 在选中之后被移动或修改了。请重新选择。`,
    evicted: (name) => `浏览器中的 ${name} 已不完整。请删除后重新获取。`,
    changed: (name) => `读取过程中服务器上的 ${name} 发生了变化。请重试。`,
    "wrong-range": (name) => `服务器返回的不是 ${name} 中所请求的部分。请稍后重试。`,
    busy: () => "另一个标签页正在处理此文件。请在那里暂停，或关闭该标签页。",
    "storage-full": () => "浏览器存储空间已满。请删除模型或清理磁盘后重试。",
    "storage-refused": () =>
      "浏览器不允许本页存储文件（如隐私窗口或未使用 HTTPS）。仍可从文件或网址运行模型，但不会保存。",
  },
});

/** The engine writes English only. In Chinese, its words follow a sentence on their kind. */
const ENGINE_IN_CHINESE: Record<ErrorCode, string> = {
  file: "文件无法读取、已损坏，或不是所需的类型。请检查文件，或重新下载。",
  "is-adapter": "这是 LoRA 适配器，不是模型。请先加载它的基础模型。",
  "is-state": "这是微调状态，不是模型。请先加载它的基础模型。",
  option: "有一项设置或输入不适用，或超出了上限。请修改后重试。",
  "lora-alpha": "需要填写训练时使用的 alpha。",
  device: "计算设备不可用或出错。可以改用 CPU。",
  "known-answer": "GPU 的计算结果有误。请改用 CPU。",
  "device-lost": "GPU 停止了响应。请重新加载模型。",
  "out-of-memory": "内存不足。请使用量化，或换一个更小的模型。",
  "no-model": "还没有加载模型。",
  runtime: "Python 未能启动或已崩溃。请重新加载页面。",
  disposed: "引擎已关闭。请重新加载页面。",
  internal: "rwkv-web 内部出错。请附上“诊断”中的报告反馈。",
  error: "操作未能完成。请重试。",
};

/** From the client's options to the labels of the controls that set them. */
export type Controls = Partial<Record<string, string>>;

const modelControls = (): Controls => ({ ...controlLabels, loraAlpha: controlLabels.alpha });

/** Takes a warning's text too. Where the engine names an option, the page names its control. */
export function explain(error: unknown, controls = modelControls()): string {
  if (error instanceof DownloadError)
    return words[error.reason as DownloadReason](String(Object.values(error.details)[0]));
  const message = error instanceof Error ? error.message : String(error);
  const inChinese = error instanceof RwkvError && language.value === "zh";
  const whole = inChinese ? `${ENGINE_IN_CHINESE[error.code]}详情：${message}` : message;
  return whole.replace(/(\bas )?`(\w+)`/g, (written, as: string | undefined, option: string) =>
    Object.hasOwn(controls, option) ? `${as ? "with " : ""}“${controls[option]}”` : written,
  );
}

/** The text of a warning, from `warningParts`, with each option as the control that sets it. */
export function explainWarning(parts: readonly MessagePart[], controls = modelControls()): string {
  const spell = (option: string) => (controls[option] ? `“${controls[option]}”` : `\`${option}\``);
  return parts.map((part) => (typeof part === "string" ? part : spell(part.option))).join("");
}
