import { useState } from "preact/hooks";
import { recentChats } from "../chat/store/chats.js";
import { type Chat, pathTo } from "../chat/tree.js";
import { formatDate, joinDetails, shorten } from "../i18n/format.js";
import { Dialog } from "../ui/index.js";
import { chooseDataset } from "./current-run.js";
import { rowOfChat } from "./dataset.js";
import { t } from "./strings.js";

const SHOWN_CHARACTERS = 120;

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
    void chooseDataset({ kind: "chats", rows: selected.map((chat) => rowOfChat(chat)!) });
    onClose();
  }

  return (
    <Dialog title={t.yourChats} onClose={onClose}>
      <p class="small muted">{chats.length > 0 ? t.aboutChats : t.noChats}</p>
      <div class="tune-list">
        {chats.map((chat) => (
          <label key={chat.id}>
            <input
              type="checkbox"
              checked={selectedIds.includes(chat.id)}
              onChange={(event) => select(chat.id, event.currentTarget.checked)}
            />
            <ChatSummary chat={chat} />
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

/** Enough to tell a chat from others of the same title: its last reply, its length and its date. */
function ChatSummary({ chat }: { chat: Chat }) {
  const replies = pathTo(chat, chat.leaf).filter(({ role }) => role === "assistant");
  const lastReply = replies.at(-1)!;
  return (
    <span class="grow">
      <strong class="truncate" dir="auto">
        {chat.title}
      </strong>
      <span class="small truncate" dir="auto">
        {shorten(lastReply.content, SHOWN_CHARACTERS)}
      </span>
      <span class="small muted truncate">
        {joinDetails(t.replyCount(replies.length), formatDate(chat.updated), lastReply.model)}
      </span>
    </span>
  );
}
