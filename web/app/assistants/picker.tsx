// Where other views show the assistant. Until there is a second one, they show nothing.
import { useEffect } from "preact/hooks";
import { updateChat } from "../chat/store/chats.js";
import type { Chat } from "../chat/tree.js";
import { Action } from "../models/action.js";
import { nameOfSetup } from "../models/using.js";
import { status } from "../session/state.js";
import {
  activeAssistantId,
  assistants,
  existingAssistantId,
} from "../storage/assistant-settings.js";
import { assistantName, setupOf, switchesAtOnce, switchTo } from "./actions.js";
import { t } from "./strings.js";

/** For a chat that has not begun. */
export function AssistantPicker() {
  if (!assistants.value.length) return null;
  async function choose({ currentTarget: select }: { currentTarget: HTMLSelectElement }) {
    await switchTo(select.value);
    select.value = activeAssistantId.value;
  }
  return (
    <span class="picker">
      <select aria-label={t.assistant} value={activeAssistantId.value} onChange={choose}>
        {["", ...assistants.value.map(({ id }) => id)].map((id) => (
          <option value={id}>{assistantName(id)}</option>
        ))}
      </select>
    </span>
  );
}

/** Brings a chat's assistant back or, if that takes a load, asks first. */
export function ChatsAssistant({ chat }: { chat: Chat }) {
  const wanted = existingAssistantId(chat.assistant);
  const isOther = wanted !== activeAssistantId.value;
  const atOnce = isOther && switchesAtOnce(wanted);
  useEffect(() => void (atOnce && switchTo(wanted)), [atOnce, wanted]);
  if (!isOther || atOnce || ["starting", "loading"].includes(status.value.phase)) return null;
  const model = nameOfSetup(setupOf(wanted));
  const stay = () => updateChat(chat.id, { assistant: activeAssistantId.value });
  return (
    <div class="notice stack" role="status">
      <p>{t.needsModel(assistantName(wanted), model)}</p>
      <div class="row">
        <Action label={t.load(model)} run={() => switchTo(wanted)} />
        <Action label={t.stayWith(assistantName(activeAssistantId.value))} run={stay} />
      </div>
    </div>
  );
}

/** Says whose choices a view changes. */
export function Belonging() {
  if (!assistants.value.length) return null;
  return (
    <p class="small muted">
      {t.belongs(assistantName(activeAssistantId.value))} <a href="#/assistants">{t.all}</a>
    </p>
  );
}
