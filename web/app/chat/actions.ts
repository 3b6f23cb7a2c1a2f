// What the user can do to a chat.
import { computed } from "@preact/signals";
import { defaultSystem } from "../options/reply-options.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { SITE } from "../storage/preference.js";
import { navigate, route } from "../ui/route.js";
import { notify } from "../ui/index.js";
import { liveReplies, writeReply } from "./replies.js";
import { addChat, chats, removeChat, updateChat } from "./store/chats.js";
import { optionalDraft } from "../storage/drafts.js";
import { t } from "./strings.js";
import { newId } from "../storage/ids.js";
import {
  type Attachment,
  type Chat,
  type Message,
  lastShownUnder,
  newMessage,
  pathTo,
  titleFrom,
  turnTo,
} from "./tree.js";

export const currentChat = computed(() => {
  const { view, detail = "" } = route.value;
  return view === "chat" ? chats.value.get(detail) : undefined;
});

/** A system prompt chosen for the next chat alone, before it has a message. */
export const nextSystem = optionalDraft("system");

/** The branch on show. While this tab writes a reply, another tab cannot turn it away from it. */
export function shownPath(chat: Chat): Message[] {
  const live = liveReplies.value.get(chat.id);
  const path = pathTo(chat, chat.leaf);
  return !live || path.at(-1)?.id === live.id ? path : pathTo(chat, live.id);
}

/** While the chat on show is another assistant's than the one in use, nothing can be asked in it. */
export const awaitsAssistant = computed(
  () =>
    !!currentChat.value &&
    existingAssistantId(currentChat.value.assistant) !== activeAssistantId.value,
);

export function send(text: string, documents: readonly Attachment[] = []): void {
  const chat = currentChat.value ?? startChat(text);
  ask(chat, text, shownPath(chat).at(-1), documents.length ? documents : undefined);
}

function startChat(firstText: string): Chat {
  const system = nextSystem.value ?? defaultSystem.value;
  const title = titleFrom(firstText);
  const chat = { id: newId(), title, system, updated: Date.now(), leaf: null, messages: [] };
  nextSystem.value = undefined;
  void addChat({ ...chat, site: SITE, assistant: activeAssistantId.value || undefined });
  navigate(`#/chat/${chat.id}`, { replace: true });
  return chat;
}

function ask(chat: Chat, text: string, parent?: Message, documents?: readonly Attachment[]) {
  answer(chat, { ...newMessage("user", text, parent), documents });
}

function answer(chat: Chat, question: Message | undefined) {
  const reply = newMessage("assistant", "", question);
  const added = question ? [question, reply] : [reply];
  void updateChat(chat.id, { ...turnTo(chat, reply.id), updated: Date.now() }, added);
  void writeReply(chat.id, reply);
}

/** Gives an action on a message of the chat on show. It is refused while a reply is written. */
function onMessage<Rest extends unknown[]>(
  act: (chat: Chat, message: Message, parent: Message | undefined, ...rest: Rest) => unknown,
) {
  return (id: string, ...rest: Rest): void => {
    const chat = currentChat.value;
    if (!chat || liveReplies.value.has(chat.id) || awaitsAssistant.value) return;
    const [message, parent] = pathTo(chat, id).reverse();
    if (message) act(chat, message, parent, ...rest);
  };
}

export const edit = onMessage((chat, { documents }, parent, text: string) =>
  ask(chat, text, parent, documents),
);
export const regenerate = onMessage((chat, _, parent) => answer(chat, parent));
export const continueReply = onMessage((chat, reply) => writeReply(chat.id, reply));
export const showBranch = onMessage((chat, { id }) =>
  updateChat(chat.id, turnTo(chat, lastShownUnder(chat, id))),
);

export function deleteChat(chat: Chat): void {
  const wasShown = currentChat.value?.id === chat.id;
  if (wasShown) navigate("#/", { replace: true });
  void removeChat(chat.id);
  function undo() {
    void addChat(chat);
    if (wasShown) navigate(`#/chat/${chat.id}`);
  }
  notify(t.deleted(chat.title), { action: { label: t.undo, run: undo } });
}
