// What the engine has to say about a tuning run, in the page's language. The reasons and their
// details are documented in rwkv-web.d.ts.
import type { Advice, AdviceReason } from "rwkv-web";
import { formatNumber, language } from "../i18n/index.js";
import { type Controls, explainWarning } from "./explain.js";

const LOSS_DECIMALS = 3;

const CHINESE: Record<AdviceReason, (details: Advice["details"]) => string> = {
  "not-finite": ({ step, kept }) =>
    `第 ${step} 步之后损失不再是有限值，${describeResult(kept)}。请调低学习率。`,
  "loss-rose": () => "损失不降反升，模型原来的状态更好，因此没有保留结果。请增加示例或调低学习率。",
  "flat-gradients": () => "这个模型的状态对损失几乎没有影响。请改用 LoRA。",
  "too-few-pairs": ({ prompts, needed }) =>
    `留出的回复对太少，无法判断偏好能否推广到新的提问。这需要 ${needed} 个提问的回复对，而本次只留出了 ${prompts} 个。`,
  "ordinary-limit": ({ kept }) =>
    `继续训练会使普通回复的损失上升过多，${describeResult(kept)}。想学到更多，请增加回复对。`,
  "ordinary-rose": ({ before, after }) =>
    `普通回复的损失从 ${formatLoss(before)} 升到了 ${formatLoss(after)}，模型对其他提问的回答可能变差。请调低学习率。`,
  "examples-changed": ({ step }) =>
    `这次训练由 rwkv-web 0.1.0 保存，当时读到的示例与现在不同。训练已从第 ${step} 步起按现在的示例继续，前后的损失可能无法直接比较。`,
};

/** The text of one entry of a run's `advice`. */
export function explainAdvice(advice: Advice, controls?: Controls): string {
  if (language.value === "zh") return CHINESE[advice.reason](advice.details);
  return explainWarning(advice.messageParts, controls);
}

function describeResult(step: string | number | undefined): string {
  return step ? `因此保留的是第 ${step} 步的结果` : "因此没有保留结果";
}

function formatLoss(loss: string | number | undefined): string {
  return formatNumber(Number(loss), LOSS_DECIMALS);
}
