import { strings } from "../i18n/index.js";

export const t = strings({
  en: {
    summary: "This device",
    backend: "Back end",
    adapter: "GPU adapter",
    model: "Model",
    check: "Known-answer check",
    engine: "Engine",
    sharing: {
      leader: "This tab holds it, and the site’s other tabs can use it",
      follower: "This tab uses another tab’s",
      own: "This tab’s own: the browser does not let tabs share here",
    },
    none: "None",
    checks: { passed: "Passed", failed: "Failed", skipped: "Not run: it checks a GPU’s results" },
    cpuReasons: {
      chosen: "The model runs on the CPU because the address asks for it with ?backend=cpu.",
      insecure:
        "The model runs on the CPU because browsers offer WebGPU only over HTTPS or on localhost. Open this page at such an address.",
      unsupported:
        "The model runs on the CPU because this browser has no WebGPU. A current Chrome, Edge or Safari has it on most devices.",
      noAdapter:
        "The model runs on the CPU because the browser offers no GPU. Turn on graphics acceleration in its settings, update the graphics driver, or try another browser.",
      software:
        "The model runs on the CPU because the browser’s only WebGPU adapter is a software one. Turn on graphics acceleration in its settings, or update the graphics driver.",
    },
    cpuIsSlower: "A GPU answers much faster, and holds larger models.",
    report: "Report",
    reportHint: "Paste this into a bug report. It holds none of your chats, and is sent nowhere.",
    copy: "Copy the report",
  },
  zh: {
    summary: "本设备",
    backend: "后端",
    adapter: "图形适配器",
    model: "模型",
    check: "已知答案自检",
    engine: "引擎",
    sharing: {
      leader: "由本标签页持有，本站的其他标签页可以共用",
      follower: "本标签页使用的是另一个标签页的引擎",
      own: "本标签页独用：浏览器在此处不允许标签页共用",
    },
    none: "无",
    checks: { passed: "通过", failed: "未通过", skipped: "未运行：它只检查 GPU 的计算结果" },
    cpuReasons: {
      chosen: "模型在 CPU 上运行，因为网址中指定了 ?backend=cpu。",
      insecure:
        "模型在 CPU 上运行，因为浏览器只在 HTTPS 或 localhost 下提供 WebGPU。请用这样的地址打开本页面。",
      unsupported:
        "模型在 CPU 上运行，因为此浏览器不支持 WebGPU。新版 Chrome、Edge 或 Safari 在大多数设备上都支持。",
      noAdapter:
        "模型在 CPU 上运行，因为浏览器没有提供 GPU。请在浏览器设置中开启图形加速、更新显卡驱动，或换一个浏览器。",
      software:
        "模型在 CPU 上运行，因为浏览器只有软件模拟的 WebGPU 适配器。请在浏览器设置中开启图形加速，或更新显卡驱动。",
    },
    cpuIsSlower: "GPU 的回答速度快得多，也能容纳更大的模型。",
    report: "报告",
    reportHint: "可将其粘贴到问题报告中。其中不含任何对话，也不会被发送到任何地方。",
    copy: "复制报告",
  },
});
