// The errors of the engine and of the download library in Chinese. The compiler holds these tables
// to the lists of reasons and codes, whose details are documented in rwkv-web.d.ts.
import type { ErrorCode, ErrorReason, RwkvError } from "rwkv-web";
import type { DownloadReason } from "../../downloads/index.js";
import { formatBytes, formatDuration } from "../i18n/format.js";
import { formatNumber } from "../i18n/index.js";

type Reason = ErrorReason | DownloadReason;
type Details = RwkvError["details"];
type Detail = Details[string] | undefined;

/** Enough for the smallest limit of any option. */
const MAX_DECIMALS = 12;

const REASONS: Record<Reason, (details: Details) => string> = {
  // Files.
  "not-found": ({ file }) => `找不到 ${file}，它可能已改名或被删除。请检查名称或地址。`,
  unreadable: ({ file }) => `无法读取 ${file}，它可能在选中之后被移动或修改了。请重新选择。`,
  "cut-off": ({ file }) => `${file} 不完整，文件提前结束。请重新下载。`,
  damaged: ({ file }) => `${file} 已损坏。请重新获取该文件。`,
  "web-page": ({ file }) =>
    `${file} 是一个网页（可能是登录页），而不是所需的文件。请检查地址和网络。`,
  "lfs-pointer": ({ file }) => `${file} 只是 git-lfs 指针，不含权重。请下载真正的文件。`,
  "unknown-format": ({ file }) => `无法识别 ${file} 的格式。`,
  "not-rwkv": ({ file, seen }) => `${file} 不是可识别的 RWKV 模型。其中的张量有：${seen}。`,
  "missing-tensor": ({ file, tensor }) => `${file} 缺少张量 ${tensor}。请检查文件是否齐全。`,
  "missing-file": ({ file, missing }) => `${file} 还需要 ${missing}。请同时选择这些文件。`,
  "not-utf8": ({ file }) => `${file} 的编码不是 UTF-8，可能是 GBK。请先另存为 UTF-8。`,
  "layout-needed": ({ file }) => `无法从 ${file} 看出其中的矩阵是否经过转置。请指定它的布局。`,
  exists: ({ file }) => `${file} 已存在。请换一个名称。`,

  // Files that do not go together.
  "wrong-model": ({ file }) => `${file} 是为另一个模型制作的。请先加载训练它时所用的模型。`,
  "vocabulary-needed": ({ rows }) =>
    `此模型的词表有 ${number(rows)} 项，不是内置的词表。请提供它的词表文件。`,
  "vocabulary-mismatch": ({ tokens, rows }) =>
    `词表有 ${number(tokens)} 个词元，而模型有 ${number(rows)} 个，两者不匹配。请提供此模型的词表。`,

  // Tuning data.
  "bad-row": describeBadRow,
  "no-examples": ({ file }) => `${file} 中没有可用于微调的样本。`,

  // Options and limits.
  "out-of-range": ({ option, value, minimum, maximum }) =>
    `${option}${describeRange(minimum, maximum)}，而现在是 ${number(value)}。`,
  unsupported: ({ option }) => `此处不支持${option}的这种用法。`,
  "too-long": ({ size, limit, unit }) =>
    `内容过长：共 ${quantity(size, unit)}，上限为 ${quantity(limit, unit)}。请缩短后重试。`,
  "too-large": ({ needed, limit }) =>
    `需要 ${bytes(needed)} 内存，而上限为 ${bytes(limit)}。请使用量化，或换一个更小的模型。`,

  // Downloads.
  "bad-address": ({ text }) =>
    `“${text}”不是网址、Hugging Face 链接或 owner/repo。本机文件请用“选择文件”。`,
  network: ({ host }) =>
    `无法连接 ${host}，或该服务器不允许其他网站读取文件（CORS）。请检查网络后重试。`,
  "no-repository": ({ repository }) => `模型站上没有公开仓库 ${repository}。请检查拼写。`,
  gated: ({ file }) => `${file} 需要登录才能获取。请自行下载，再在这里打开文件。`,
  "rate-limited": ({ seconds }) =>
    `请求过于频繁（429）。请在 ${formatDuration(Number(seconds))}后重试。`,
  server: ({ status }) => `服务器出错（${status}）。请稍后重试。`,
  "wrong-size": ({ file }) => `服务器返回的 ${file} 大小不对。请稍后重试。`,
  "wrong-hash": ({ file }) => `${file} 已损坏：SHA-256 与发布的不一致，已丢弃。请重试。`,
  "wrong-range": ({ file }) => `服务器返回的不是 ${file} 中所请求的部分。请稍后重试。`,
  changed: ({ file }) => `读取过程中服务器上的 ${file} 发生了变化。请重试。`,

  // The browser's storage.
  evicted: ({ file }) => `浏览器中的 ${file} 已不完整。请删除后重新获取。`,
  busy: () => "另一个标签页正在处理此文件。请在那里暂停，或关闭该标签页。",
  "storage-full": () => "浏览器存储空间已满。请删除模型或清理磁盘后重试。",
  "storage-refused": () =>
    "浏览器不允许本页存储文件（如隐私窗口或未使用 HTTPS）。仍可从文件或网址运行模型，但不会保存。",
};

/** Each of these has many causes, which only the engine's own sentence tells apart. */
const BROAD_REASONS: readonly Reason[] = [
  "damaged",
  "unknown-format",
  "wrong-model",
  "bad-row",
  "no-examples",
  "unsupported",
];

/** For the rarer errors, which have no reason. */
const CODES: Record<ErrorCode, string> = {
  file: "文件无法读取，或不是所需的类型。",
  "is-adapter": "这是 LoRA 适配器，不是模型。请先加载它的基础模型。",
  "is-state": "这是微调状态，不是模型。请先加载它的基础模型。",
  option: "有一项设置或输入不适用。请修改后重试。",
  "lora-alpha": "需要填写训练时使用的 alpha。",
  device: "计算设备不可用或出错。可以改用 CPU。",
  "known-answer": "GPU 的计算结果有误。请改用 CPU。",
  "device-lost": "GPU 停止了响应。请重新加载模型。",
  "out-of-memory": "内存不足。请使用量化，或换一个更小的模型。",
  "no-model": "还没有加载模型。",
  runtime: "Python 未能启动或已崩溃。请重新加载页面。",
  disposed: "引擎已关闭。请重新加载页面。",
  internal: "rwkv-web 内部出错。请附上“诊断”中的报告反馈。",
  error: "操作未能完成。",
};

/** A common error with its facts. The engine's sentence, `english`, follows if it says more. */
export function describeReason(reason: Reason, details: Details, english = ""): string {
  // An adapter or a state that was passed as bytes has no name.
  const chinese = REASONS[reason]({ file: "该文件", ...details });
  return english && BROAD_REASONS.includes(reason) ? withOriginal(chinese, english) : chinese;
}

/** Any other error: a sentence on its kind, and then the engine's own. */
export function describeCode(code: ErrorCode, english: string): string {
  return withOriginal(CODES[code], english);
}

function withOriginal(chinese: string, english: string): string {
  return `${chinese}详情：${english}`;
}

function describeBadRow({ file, place, number: position, key }: Details): string {
  const row = place === "line" ? `第 ${position} 行` : `第 ${position} 条记录`;
  const field = key === undefined ? "" : `的 ${key} 字段`;
  return `${file} ${row}${field}有误。请修改或删除它。`;
}

function describeRange(minimum: Detail, maximum: Detail): string {
  if (maximum === undefined) return `不能小于 ${number(minimum)}`;
  if (minimum === undefined) return `不能大于 ${number(maximum)}`;
  return `应在 ${number(minimum)} 到 ${number(maximum)} 之间`;
}

function number(value: Detail): string {
  return typeof value === "number" ? formatNumber(value, MAX_DECIMALS) : String(value);
}

function bytes(value: Detail): string {
  return formatBytes(Number(value));
}

function quantity(value: Detail, unit: Detail): string {
  if (unit === "bytes") return bytes(value);
  return `${number(value)} 个${unit === "tokens" ? "词元" : "字符"}`;
}
