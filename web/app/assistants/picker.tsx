// Where other views show the assistant. Until there is a second one, they show nothing.
import { useEffect } from "preact/hooks";
import { updateChat } from "../chat/store/chats.js";
import type { Chat } from "../chat/tree.js";
import { Action } from "../models/action.js";
import { nameOfSetup } from "../models/using.js";
import { status } from "../session/state.js";
import { activeId, assistants, existing } from "../settings/personal.js";
import { nameOf, setupOf, switchesAtOnce, switchTo } from "./actions.js";
import { t } from "./strings.js";

/** For a chat that has not begun. */
export function AssistantPicker() {
  if (!assistants.value.length) return null;
  async function choose({ currentTarget: select }: { currentTarget: HTMLSelectElement }) {
    await switchTo(select.value);
    select.value = activeId.value;
  }
  return (
    <span class="picker">
      <select aria-label={t.assistant} value={activeId.value} onChange={choose}>
        {["", ...assistants.value.map(({ id }) => id)].map((id) => (
          <option value={id}>{nameOf(id)}</option>
        ))}
      </select>
    </span>
  );
}

/** Brings a chat's assistant back or, if that takes a load, asks first. */
export function ChatsAssistant({ chat }: { chat: Chat }) {
  const wanted = existing(chat.assistant);
  const isOther = wanted !== activeId.value;
  const atOnce = isOther && switchesAtOnce(wanted);
  useEffect(() => void (atOnce && switchTo(wanted)), [atOnce, wanted]);
  if (!isOther || atOnce || ["starting", "loading"].includes(status.value.phase)) return null;
  const model = nameOfSetup(setupOf(wanted));
  const stay = () => updateChat(chat.id, { assistant: activeId.value });
  return (
    <div class="notice stack" role="status">
      <p>{t.needsModel(nameOf(wanted), model)}</p>
      <div class="row">
        <Action label={t.load(model)} run={() => switchTo(wanted)} />
        <Action label={t.stayWith(nameOf(activeId.value))} run={stay} />
      </div>
    </div>
  );
}

/** Says whose choices a view changes. */
export function Belonging() {
  if (!assistants.value.length) return null;
  return (
    <p class="small muted">
      {t.belongs(nameOf(activeId.value))} <a href="#/assistants">{t.all}</a>
    </p>
  );
}
