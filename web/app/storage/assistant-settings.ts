// The list of assistants, and the settings of which each assistant has its own copy.
import { type Signal, signal } from "@preact/signals";
import { type Parser, preference, SITE, text } from "./preference.js";

export interface Assistant {
  id: string;
  name: string;
}

/** A setting that has one value for each assistant. */
export interface AssistantSetting<Value> {
  /** The active assistant's value. */
  value: Value;
  /** The value of the assistant with this id. */
  of(assistantId: string): Signal<Value>;
}

/** The id of the assistant that every visitor has. */
export const DEFAULT_ASSISTANT = "";

function parseAssistants(stored: unknown): Assistant[] | undefined {
  if (!Array.isArray(stored)) return undefined;
  return stored.filter((entry) => text(entry?.id) && text(entry.name));
}

/** The assistants that the user has made. The default one is not among them. */
export const assistants = preference<readonly Assistant[]>(
  `assistants:${SITE}`,
  [],
  parseAssistants,
);

/** The id itself, or the default assistant's if that assistant has been deleted. */
export function existingAssistantId(id: string | undefined): string {
  return assistants.value.find((assistant) => assistant.id === id)?.id ?? DEFAULT_ASSISTANT;
}

const lastActiveId = preference(`last-assistant:${SITE}`, DEFAULT_ASSISTANT, text);

/** The assistant that this tab uses. A new tab starts with the one that was chosen last. */
export const activeAssistantId = signal(existingAssistantId(lastActiveId.value));
activeAssistantId.subscribe((id) => {
  lastActiveId.value = id;
});

const allSettings: AssistantSetting<unknown>[] = [];

/** Declares a setting. The default assistant's value is the preference `name`, unless one is given. */
export function assistantSetting<Value>(
  name: string,
  initial: Value,
  parse: Parser<Value>,
  defaultAssistantsValue = preference(name, initial, parse),
): AssistantSetting<Value> {
  const values = new Map([[DEFAULT_ASSISTANT, defaultAssistantsValue]]);

  function of(assistantId: string): Signal<Value> {
    let value = values.get(assistantId);
    if (!value) {
      value = preference(`assistant.${assistantId}.${name}`, initial, parse);
      values.set(assistantId, value);
    }
    return value;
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
  allSettings.push(setting);
  return setting;
}

/** Gives one assistant all the settings of another. */
export function copySettings(fromId: string, toId: string): void {
  for (const setting of allSettings) setting.of(toId).value = setting.of(fromId).value;
}
