import { Download, Upload } from "lucide-preact";
import { useState } from "preact/hooks";
import { Menu } from "../../ui/index.js";
import { currentChat } from "../actions.js";
import { liveReplies } from "../replies.js";
import { chats, chatsLoaded, recentChats, updateChat } from "../store/chats.js";
import { t } from "../strings.js";
import { exportAll, importChats } from "../files/import-export.js";
import { type Chat, lastShownUnder, pathTo, turnTo } from "../tree.js";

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
        {[...Map.groupBy(found, periodOf)].map(([period, group]) => (
          <div key={period} role="group" aria-label={period}>
            <p aria-hidden>{period}</p>
            {group.map(({ id, title }) => (
              <a
                key={id}
                class="nav-link"
                href={`#/chat/${id}`}
                onClick={() => reveal(id, words)}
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

/** Turns the chat to a branch that holds the words, unless the one on show has as many. */
function reveal(id: string, words: string[]): void {
  const chat = chats.value.get(id);
  if (!chat || !words.length || liveReplies.value.has(id)) return;
  const count = (leaf: string | null) => {
    const text = fold(
      pathTo(chat, leaf)
        .map(({ content }) => content)
        .join("\n"),
    );
    return words.filter((word) => text.includes(word)).length;
  };
  let [best, most] = [chat.leaf, count(chat.leaf)];
  for (const message of chat.messages) {
    if (most === words.length) break;
    if (!words.some((word) => fold(message.content).includes(word))) continue;
    const found = count(message.id);
    if (found > most) [best, most] = [lastShownUnder(chat, message.id), found];
  }
  if (best !== chat.leaf) void updateChat(id, turnTo(chat, best!));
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
