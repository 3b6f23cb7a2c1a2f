// Settings that each assistant has its own of. The default one, whose id is empty, has the page's.
import { type Signal, signal } from "@preact/signals";
import { preference, type Parser, SITE, text } from "./preference.js";

export interface AssistantSetting<Value> {
  /** That of the assistant in use. */
  value: Value;
  of(assistant: string): Signal<Value>;
}

export interface Assistant {
  id: string;
  name: string;
}

/** The id of the assistant that every visitor has. */
export const DEFAULT_ASSISTANT = "";

/** Those beside the default one. */
export const assistants = preference<readonly Assistant[]>(`assistants:${SITE}`, [], (stored) =>
  Array.isArray(stored) ? stored.filter((each) => text(each?.id) && text(each.name)) : undefined,
);

const last = preference(`last-assistant:${SITE}`, "", text);

/** An assistant that has been deleted has left its chats to the default one. */
export function existingAssistantId(id: string | undefined): string {
  return assistants.value.find((assistant) => assistant.id === id)?.id ?? "";
}

/** Each tab has its own. */
export const activeAssistantId = signal(existingAssistantId(last.value));
activeAssistantId.subscribe((id) => (last.value = id));

const everySetting: AssistantSetting<unknown>[] = [];

/** `ofDefault` is where the default assistant keeps it. */
export function assistantSetting<Value>(
  name: string,
  initial: Value,
  read: Parser<Value>,
  ofDefault = preference(name, initial, read),
): AssistantSetting<Value> {
  const signals = new Map([["", ofDefault]]);
  function of(id: string) {
    if (!signals.has(id)) signals.set(id, preference(`assistant.${id}.${name}`, initial, read));
    return signals.get(id)!;
  }
  const setting = {
    of,
    get value() {
      return of(activeAssistantId.value).value;
    },
    set value(value) {
      of(activeAssistantId.value).value = value;
    },
  };
  everySetting.push(setting);
  return setting;
}

export function copySettings(from: string, to: string): void {
  for (const setting of everySetting) setting.of(to).value = setting.of(from).value;
}
