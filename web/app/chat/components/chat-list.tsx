import { Download, Upload } from "lucide-preact";
import { useState } from "preact/hooks";
import { Menu } from "../../ui/index.js";
import { currentChat, showSearchResult } from "../actions.js";
import { exportAll, pickAndImportChats } from "../files/import-export.js";
import { chatMatches, searchWords } from "../search.js";
import { chatsLoaded, recentChats } from "../store/chats.js";
import { t } from "../strings.js";
import type { Chat } from "../tree.js";

const WEEK_MILLISECONDS = 7 * 24 * 3600 * 1000;

/** The sidebar's search field and its list of chats, grouped by age. */
export function ChatList() {
  const [query, setQuery] = useState("");
  const words = searchWords(query);
  const matches = recentChats.value.filter((chat) => chatMatches(chat, words));
  const groups = [...Map.groupBy(matches, periodOf)];
  const emptyText = words.length > 0 ? t.noMatches : t.noChats;

  return (
    <>
      <div class="row chat-search">
        <input
          type="search"
          class="grow"
          aria-label={t.search}
          placeholder={t.search}
          value={query}
          onInput={(event) => setQuery(event.currentTarget.value)}
        />
        <Menu
          label={t.listActions}
          items={[
            { icon: Upload, label: t.import, run: pickAndImportChats },
            { icon: Download, label: t.exportAll, run: exportAll },
          ]}
        />
      </div>
      <nav class="chat-list" aria-label={t.chats}>
        {groups.map(([period, group]) => (
          <div key={period} role="group" aria-label={period}>
            <p aria-hidden>{period}</p>
            {group.map((chat) => (
              <a
                key={chat.id}
                class="nav-link"
                href={`#/chat/${chat.id}`}
                onClick={() => showSearchResult(chat, words)}
                aria-current={chat.id === currentChat.value?.id ? "page" : undefined}
              >
                <span class="truncate">{chat.title}</span>
              </a>
            ))}
          </div>
        ))}
        {chatsLoaded.value && matches.length === 0 && <p>{emptyText}</p>}
      </nav>
    </>
  );
}

/** The heading under which a chat is listed. */
function periodOf({ updated }: Chat): string {
  const midnight = new Date().setHours(0, 0, 0, 0);
  if (updated >= midnight) return t.today;
  if (updated >= midnight - WEEK_MILLISECONDS) return t.thisWeek;
  return t.earlier;
}
