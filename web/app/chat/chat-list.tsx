import { Download, Upload } from "lucide-preact";
import { useState } from "preact/hooks";
import { Menu } from "../ui/index.js";
import { currentChat } from "./actions.js";
import { chatsLoaded, recentChats } from "./store/chats.js";
import { t } from "./strings.js";
import { exportAll, importChats } from "./transfer.js";
import type { Chat } from "./tree.js";

const WEEK_MILLISECONDS = 7 * 24 * 3600 * 1000;

export function ChatList() {
  const [query, setQuery] = useState("");
  const words = fold(query).split(/\s+/).filter(Boolean);
  const found = recentChats.value.filter((chat) =>
    words.every((word) => textOf(chat).includes(word)),
  );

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
            { icon: Upload, label: t.import, run: importChats },
            { icon: Download, label: t.exportAll, run: exportAll },
          ]}
        />
      </div>
      <nav class="chat-list" aria-label={t.chats}>
        {[...Map.groupBy(found, periodOf)].map(([period, chats]) => (
          <div key={period} role="group" aria-label={period}>
            <p aria-hidden>{period}</p>
            {chats.map(({ id, title }) => (
              <a
                key={id}
                class="nav-link"
                href={`#/chat/${id}`}
                aria-current={id === currentChat.value?.id ? "page" : undefined}
              >
                <span class="truncate">{title}</span>
              </a>
            ))}
          </div>
        ))}
        {chatsLoaded.value && !found.length && <p>{words.length ? t.noMatches : t.noChats}</p>}
      </nav>
    </>
  );
}

function periodOf({ updated }: Chat): string {
  const midnight = new Date().setHours(0, 0, 0, 0);
  if (updated >= midnight) return t.today;
  return updated >= midnight - WEEK_MILLISECONDS ? t.thisWeek : t.earlier;
}

const fold = (text: string) => text.normalize("NFKC").toLowerCase();
const searchTexts = new WeakMap<Chat, string>();

/** The title and every branch. */
function textOf(chat: Chat): string {
  let text = searchTexts.get(chat);
  if (text === undefined) {
    text = fold([chat.title, ...chat.messages.map((message) => message.content)].join("\n"));
    searchTexts.set(chat, text);
  }
  return text;
}
