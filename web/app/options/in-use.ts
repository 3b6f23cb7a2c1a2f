// What is in use: the one description that the top bar shows, and that the chat, Completion, Tune
// and Benchmark make their requests from. So what is tuned or timed is what chats.
import { computed } from "@preact/signals";
import type { TemplateOptions } from "rwkv-web";
import { joinDetails } from "../i18n/format.js";
import { findItem } from "../library/index.js";
import { assistantName } from "../session/assistant-name.js";
import { additionsOf, describeSetup } from "../session/description.js";
import type { Start } from "../session/request-start.js";
import { type Part, type Setup, setupKey } from "../session/setup.js";
import { engine, loaded, requestLora, requestState } from "../session/state.js";
import { activeAssistantId, DEFAULT_ASSISTANT } from "../storage/assistant-settings.js";
import { chatFormat, defaultSystem } from "./reply-options.js";

export interface InUse {
  assistantId: string;
  setup: Setup;
  /** Equal for the same model, quantisation, adapters and state. */
  key: string;
  /** Who answers, such as "Pirate · base.st + ahoy.pth". The default assistant is not named. */
  title: string;
  start: Start;
  /** The system prompt of a new chat, or empty. */
  system: string;
  /** How a chat is written out as text. */
  format: TemplateOptions;
}

/** Undefined while the engine has no model that is ready. */
export const inUse = computed<InUse | undefined>(() => {
  if (!engine.value || !loaded.value) return undefined;
  const { setup } = loaded.value;
  const assistantId = activeAssistantId.value;
  const assistant = assistantId !== DEFAULT_ASSISTANT && assistantName(assistantId);
  return {
    assistantId,
    setup,
    key: setupKey(setup),
    title: joinDetails(assistant, describeSetup(setup)),
    start: { state: requestState.value, lora: requestLora.value },
    system: defaultSystem.value.trim(),
    format: chatFormat.value,
  };
});

/** The system prompt that a setup was last tuned with, and the part that this gave, if it is known. */
export function tunedSystemOf(setup: Setup): { part: Part; system: string } | undefined {
  const tuned = additionsOf(setup).flatMap((part) => {
    const { tunedSystem: system, added = 0 } = findItem(part.id) ?? {};
    return system === undefined ? [] : [{ part, system, added }];
  });
  return tuned.sort((a, b) => a.added - b.added).at(-1);
}
