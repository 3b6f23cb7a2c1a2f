import { useState } from "preact/hooks";
import { recentChats } from "../chat/store/chats.js";
import { Dialog } from "../ui/index.js";
import { chooseDataset } from "./current-run.js";
import { rowOfChat } from "./dataset.js";
import { t } from "./strings.js";

/** Lets the user select which of their chats to learn from. */
export function ChatsDialog({ onClose }: { onClose: () => void }) {
  const chats = recentChats.value.filter((chat) => rowOfChat(chat) !== undefined);
  const [selectedIds, setSelectedIds] = useState<readonly string[]>([]);
  const selected = chats.filter(({ id }) => selectedIds.includes(id));
  const allSelected = selected.length === chats.length;

  function select(id: string, isSelected: boolean) {
    const others = selectedIds.filter((other) => other !== id);
    setSelectedIds(isSelected ? [...others, id] : others);
  }

  function toggleAll() {
    setSelectedIds(allSelected ? [] : chats.map(({ id }) => id));
  }

  function confirm() {
    chooseDataset({ kind: "chats", rows: selected.map((chat) => rowOfChat(chat)!) });
    onClose();
  }

  return (
    <Dialog title={t.yourChats} onClose={onClose}>
      <p class="small muted">{chats.length > 0 ? t.aboutChats : t.noChats}</p>
      <div class="tune-chats">
        {chats.map(({ id, title }) => (
          <label key={id}>
            <input
              type="checkbox"
              checked={selectedIds.includes(id)}
              onChange={(event) => select(id, event.currentTarget.checked)}
            />
            <span class="truncate">{title}</span>
          </label>
        ))}
      </div>
      <div class="row end">
        {chats.length > 1 && (
          <button type="button" onClick={toggleAll}>
            {allSelected ? t.selectNone : t.selectAll}
          </button>
        )}
        <button type="button" class="primary" disabled={selected.length === 0} onClick={confirm}>
          {t.useChats}
        </button>
      </div>
    </Dialog>
  );
}
