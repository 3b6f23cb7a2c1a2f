import { SquarePen, X } from "lucide-preact";
import { ChatList } from "../chat/components/chat-list.js";
import { t as chatStrings } from "../chat/strings.js";
import { assistants } from "../storage/assistant-settings.js";
import { IconButton } from "../ui/index.js";
import { route } from "../ui/route.js";
import { t } from "./strings.js";
import { SETUP_VIEWS, TOOL_VIEWS, type View } from "./views.js";

/** The list of chats and the links to views. On a narrow screen it is a drawer. */
export function Sidebar({ title, onClose }: { title: string; onClose: () => void }) {
  const hasAssistants = assistants.value.length > 0;
  const setupViews = SETUP_VIEWS.filter(({ name }) => name !== "assistants" || hasAssistants);

  function closeAfterLink(event: MouseEvent) {
    if ((event.target as Element).closest("a")) onClose();
  }

  return (
    <aside class="sidebar" onClick={closeAfterLink}>
      <div class="row brand">
        <span class="grow truncate">{title}</span>
        <IconButton icon={X} label={t.closeMenu} class="quiet narrow-only" onClick={onClose} />
      </div>
      <a class="button new-chat" href="#/">
        <SquarePen />
        {chatStrings.newChat}
      </a>
      <ChatList />
      <nav class="views" aria-label={t.views}>
        <div>{setupViews.map(viewLink)}</div>
        <div role="group" aria-label={t.tools}>
          {TOOL_VIEWS.map(viewLink)}
        </div>
      </nav>
    </aside>
  );
}

function viewLink({ name, icon: Icon }: View) {
  const isCurrent = route.value.view === name;
  return (
    <a class="nav-link" href={`#/${name}`} aria-current={isCurrent ? "page" : undefined}>
      <Icon />
      {t[name]}
    </a>
  );
}
