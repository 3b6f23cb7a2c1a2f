// The text for an error or a warning, in the page's language. It is made from an error's fields,
// and never by parsing its message.
import { type MessagePart, RwkvError } from "rwkv-web";
import { DownloadError } from "../../downloads/index.js";
import { controlLabels } from "../i18n/controls.js";
import { language } from "../i18n/index.js";
import { describeCode, describeReason } from "./chinese.js";
import { DOWNLOAD_REASONS } from "./english.js";

/** The label of the control that sets each option, by the option's name in the client. */
export type Controls = Partial<Record<string, string>>;

function modelControls(): Controls {
  return { ...controlLabels, loraAlpha: controlLabels.alpha };
}

/** What went wrong and what to do about it. A string or a plain `Error` is already in words. */
export function explain(error: unknown, controls = modelControls()): string {
  const inChinese = language.value === "zh";
  if (error instanceof DownloadError) {
    const { reason, details } = error as DownloadError;
    return inChinese ? describeReason(reason, details) : DOWNLOAD_REASONS[reason](details);
  }
  if (error instanceof RwkvError) {
    const english = spellOptions(error.parts, controls);
    if (!inChinese) return english;
    if (!error.reason) return describeCode(error.code, english);
    const details = { ...error.details };
    if (details.option) details.option = nameOption(String(details.option), controls);
    return describeReason(error.reason, details, english);
  }
  return error instanceof Error ? error.message : String(error);
}

/** The text of one entry of a result's `warningParts`. Warnings are in English only. */
export function explainWarning(parts: readonly MessagePart[], controls = modelControls()): string {
  return spellOptions(parts, controls);
}

function spellOptions(parts: readonly MessagePart[], controls: Controls): string {
  return parts
    .map((part) => (typeof part === "string" ? part : nameOption(part.option, controls)))
    .join("");
}

/** The label of an option's control, or the option's own name if this view has no control for it. */
function nameOption(option: string, controls: Controls): string {
  return Object.hasOwn(controls, option) ? `“${controls[option]}”` : `\`${option}\``;
}
