// The chat's controls for assistants. They are hidden while there is only the default one.
import { useEffect } from "preact/hooks";
import {
  missingPartsOf,
  setupOf,
  switchesAtOnce,
  switchTo,
  switchWithoutMissingParts,
} from "../../assistants/actions.js";
import { t } from "../../assistants/strings.js";
import { modelNameOf } from "../../models/index.js";
import { assistantName } from "../../session/assistant-name.js";
import { describeSetup, partName } from "../../session/description.js";
import { status } from "../../session/index.js";
import {
  activeAssistantId,
  assistants,
  DEFAULT_ASSISTANT,
  existingAssistantId,
} from "../../storage/assistant-settings.js";
import { Action } from "../../ui/action-button.js";
import { updateChat } from "../store/chats.js";
import type { Chat } from "../tree.js";

/** The list from which a new chat's assistant is chosen. */
export function AssistantPicker() {
  if (assistants.value.length === 0) return null;

  async function choose({ currentTarget: select }: { currentTarget: HTMLSelectElement }) {
    await switchTo(select.value);
    select.value = activeAssistantId.value; // The switch may have failed.
  }

  const ids = [DEFAULT_ASSISTANT, ...assistants.value.map(({ id }) => id)];
  return (
    <span class="picker">
      <select aria-label={t.assistant} value={activeAssistantId.value} onChange={choose}>
        {ids.map((id) => (
          <option value={id}>{assistantName(id)}</option>
        ))}
      </select>
    </span>
  );
}

/**
 * The notice on a chat whose assistant needs another model loaded.
 * An assistant that needs no load is switched to without asking.
 */
export function AssistantNotice({ chat }: { chat: Chat }) {
  const wanted = existingAssistantId(chat.assistant);
  const isActive = wanted === activeAssistantId.value;
  const needsNoLoad = !isActive && switchesAtOnce(wanted);
  useEffect(() => {
    if (needsNoLoad) void switchTo(wanted);
  }, [needsNoLoad, wanted]);

  const { phase } = status.value;
  if (isActive || needsNoLoad || phase === "starting" || phase === "loading") return null;

  const name = assistantName(wanted);
  const setup = setupOf(wanted);
  const needed = describeSetup(setup, modelNameOf(setup));
  const missing = missingPartsOf(wanted).map(partName).join(", ");
  const keepActiveAssistant = () => updateChat(chat.id, { assistant: activeAssistantId.value });
  return (
    <div class="notice stack" role="status">
      <p>{missing ? t.chatLacks(name, missing) : t.needsModel(name, needed)}</p>
      <div class="row">
        {missing ? (
          <Action label={t.useWithout} run={() => switchWithoutMissingParts(wanted)} />
        ) : (
          <Action label={t.load(needed)} run={() => switchTo(wanted)} />
        )}
        <Action
          label={t.stayWith(assistantName(activeAssistantId.value))}
          run={keepActiveAssistant}
        />
      </div>
    </div>
  );
}
