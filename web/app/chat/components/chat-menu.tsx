import { FileBraces, FileText, Pencil, ScrollText, Trash2, Users } from "lucide-preact";
import { useState } from "preact/hooks";
import { Menu, type MenuItem, TextDialog } from "../../ui/index.js";
import { navigate } from "../../ui/route.js";
import { currentChat, currentSystem, deleteChat, setCurrentSystem } from "../actions.js";
import { exportJson, exportMarkdown } from "../files/import-export.js";
import { updateChat } from "../store/chats.js";
import { t } from "../strings.js";
import type { Chat } from "../tree.js";

const MAX_TITLE_LENGTH = 200;

/** The top bar's menu for the current chat. A new chat has only the items that set it up. */
export function ChatMenu() {
  const [dialog, setDialog] = useState<"rename" | "system">();
  const close = () => setDialog(undefined);
  const chat = currentChat.value;

  const items: MenuItem[] = [
    { icon: ScrollText, label: t.systemPrompt, run: () => setDialog("system") },
    { icon: Users, label: t.assistants, run: () => navigate("#/assistants") },
  ];
  if (chat) {
    items.unshift({ icon: Pencil, label: t.rename, run: () => setDialog("rename") });
    items.push(
      { icon: FileBraces, label: t.exportJson, run: () => exportJson(chat) },
      { icon: FileText, label: t.exportMarkdown, run: () => exportMarkdown(chat) },
      { icon: Trash2, label: t.delete, run: () => deleteChat(chat), danger: true },
    );
  }

  return (
    <>
      <Menu label={t.chatActions} items={items} />
      {dialog === "rename" && chat && <RenameDialog chat={chat} onClose={close} />}
      {dialog === "system" && (
        <TextDialog title={t.systemPrompt} onSave={setCurrentSystem} onClose={close}>
          <span>{t.systemHint}</span>
          <textarea name="text" defaultValue={currentSystem.value} rows={6} autofocus />
        </TextDialog>
      )}
    </>
  );
}

function RenameDialog({ chat, onClose }: { chat: Chat; onClose: () => void }) {
  function rename(title: string) {
    if (title) void updateChat(chat.id, { title });
  }

  return (
    <TextDialog title={t.rename} onSave={rename} onClose={onClose}>
      <span>{t.name}</span>
      <input
        name="text"
        defaultValue={chat.title}
        maxLength={MAX_TITLE_LENGTH}
        autocomplete="off"
        autofocus
        required
        onFocus={(event) => event.currentTarget.select()}
      />
    </TextDialog>
  );
}
