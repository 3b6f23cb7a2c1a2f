import { FileBraces, FileText, Pencil, ScrollText, Trash2, Users } from "lucide-preact";
import { useState } from "preact/hooks";
import { navigate } from "../../ui/route.js";
import { Menu, TextDialog } from "../../ui/index.js";
import { currentChat, deleteChat, nextSystem } from "../actions.js";
import { defaultSystem } from "../../options/reply-options.js";
import { updateChat } from "../store/chats.js";
import { t } from "../strings.js";
import { exportJson, exportMarkdown } from "../files/import-export.js";

/** The options of the chat on show. One that has not begun has only those for its start. */
export function ChatMenu() {
  const [open, setOpen] = useState<"rename" | "system">();
  const close = () => setOpen(undefined);
  const chat = currentChat.value;
  const system = { icon: ScrollText, label: t.systemPrompt, run: () => setOpen("system") };
  const assistants = { icon: Users, label: t.assistants, run: () => navigate("#/assistants") };
  const items = chat
    ? [
        { icon: Pencil, label: t.rename, run: () => setOpen("rename") },
        system,
        assistants,
        { icon: FileBraces, label: t.exportJson, run: () => exportJson(chat) },
        { icon: FileText, label: t.exportMarkdown, run: () => exportMarkdown(chat) },
        { icon: Trash2, label: t.delete, run: () => deleteChat(chat), danger: true },
      ]
    : [system, assistants];

  function rename(title: string) {
    if (chat && title) void updateChat(chat.id, { title });
  }

  function setSystem(system: string) {
    if (chat) void updateChat(chat.id, { system });
    else nextSystem.value = system;
  }

  return (
    <>
      <Menu label={t.chatActions} items={items} />
      {open === "rename" && (
        <TextDialog title={t.rename} onSave={rename} onClose={close}>
          <span>{t.name}</span>
          <input
            name="text"
            defaultValue={chat?.title}
            maxLength={200}
            autocomplete="off"
            autofocus
            required
            onFocus={(event) => event.currentTarget.select()}
          />
        </TextDialog>
      )}
      {open === "system" && (
        <TextDialog title={t.systemPrompt} onSave={setSystem} onClose={close}>
          <span>{t.systemHint}</span>
          <textarea
            name="text"
            defaultValue={chat?.system ?? nextSystem.value ?? defaultSystem.value}
            rows={6}
            autofocus
          />
        </TextDialog>
      )}
    </>
  );
}
