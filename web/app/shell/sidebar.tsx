import { SquarePen, X } from "lucide-preact";
import { ChatList } from "../chat/components/chat-list.js";
import { t as chatWords } from "../chat/strings.js";
import { assistants } from "../storage/assistant-settings.js";
import { IconButton } from "../ui/index.js";
import { route } from "../ui/route.js";
import { t } from "./strings.js";
import { CHOICES, TOOLS } from "./views.js";

/** On a narrow screen it is a drawer, which following any link closes. */
export function Sidebar({ title, onClose }: { title: string; onClose: () => void }) {
  return (
    <aside class="sidebar" onClick={({ target }) => (target as Element).closest("a") && onClose()}>
      <div class="row brand">
        <span class="grow truncate">{title}</span>
        <IconButton icon={X} label={t.closeMenu} class="quiet narrow-only" onClick={onClose} />
      </div>
      <a class="button new-chat" href="#/">
        <SquarePen />
        {chatWords.newChat}
      </a>
      <ChatList />
      <nav class="views" aria-label={t.views}>
        <div>
          <Links
            views={CHOICES.filter(({ name }) => name !== "assistants" || assistants.value[0])}
          />
        </div>
        <div role="group" aria-label={t.tools}>
          <Links views={TOOLS} />
        </div>
      </nav>
    </aside>
  );
}

function Links({ views }: { views: typeof TOOLS }) {
  return views.map(({ name, icon: Icon }) => (
    <a
      class="nav-link"
      href={`#/${name}`}
      aria-current={route.value.view === name ? "page" : undefined}
    >
      <Icon />
      {t[name]}
    </a>
  ));
}
