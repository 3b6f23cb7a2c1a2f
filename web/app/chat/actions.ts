// What the user can do to a chat.
import { computed } from "@preact/signals";
import { defaultSystem } from "../options/reply-options.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { optionalDraft } from "../storage/drafts.js";
import { newId } from "../storage/ids.js";
import { SITE } from "../storage/preference.js";
import { notify } from "../ui/index.js";
import { navigate, route } from "../ui/route.js";
import { liveReplies, writeReply } from "./replies.js";
import { bestMatchingLeaf } from "./search.js";
import { addChats, chats, removeChat, updateChat } from "./store/chats.js";
import { t } from "./strings.js";
import {
  type Attachment,
  type Chat,
  type Message,
  newMessage,
  pathTo,
  preferredLeaf,
  selectLeaf,
  titleFrom,
} from "./tree.js";

/** The chat that the address names. Undefined for a new chat, until its first message is sent. */
export const currentChat = computed(() => {
  const { view, detail: chatId = "" } = route.value;
  return view === "chat" ? chats.value.get(chatId) : undefined;
});

/** Whether the current chat's assistant is not the active one. Nothing can be asked in it then. */
export const needsOtherAssistant = computed(() => {
  const chat = currentChat.value;
  return chat !== undefined && existingAssistantId(chat.assistant) !== activeAssistantId.value;
});

/** A system prompt that was set for a new chat alone, before its first message. */
const newChatSystem = optionalDraft("system");

/** The current chat's system prompt, or the one that a new chat will get. */
export const currentSystem = computed(
  () => currentChat.value?.system ?? newChatSystem.value ?? defaultSystem.value,
);

export function setCurrentSystem(system: string): void {
  const chat = currentChat.value;
  if (chat) void updateChat(chat.id, { system });
  // Unless it differs from the one in Settings, a new chat goes on following Settings.
  else newChatSystem.value = system === defaultSystem.value.trim() ? undefined : system;
}

/** The messages to show. While this tab writes a reply, another tab's selection cannot hide it. */
export function shownPath(chat: Chat): Message[] {
  const live = liveReplies.value.get(chat.id);
  return pathTo(chat, live?.id ?? chat.leaf);
}

/** Asks a question at the end of the current chat, or starts a chat with it. */
export function send(text: string, documents: readonly Attachment[] = []): void {
  const chat = currentChat.value ?? startChat(text);
  const question = newMessage("user", text, shownPath(chat).at(-1));
  if (documents.length > 0) question.documents = documents;
  startReply(chat, question);
}

function startChat(firstText: string): Chat {
  const chat: Chat = {
    id: newId(),
    title: titleFrom(firstText),
    system: currentSystem.value,
    updated: Date.now(),
    leaf: null,
    messages: [],
    site: SITE,
    assistant: activeAssistantId.value || undefined,
  };
  newChatSystem.value = undefined;
  void addChats([chat]);
  navigate(`#/chat/${chat.id}`, { replace: true });
  return chat;
}

/** Adds the question if it is new, adds an empty reply under it, and starts to write that. */
function startReply(chat: Chat, question: Message | undefined): void {
  const reply = newMessage("assistant", "", question);
  const messages = question ? [question, reply] : [reply];
  void updateChat(chat.id, { ...selectLeaf(chat, reply.id), updated: Date.now() }, messages);
  void writeReply(chat.id, reply);
}

/** A message of the current chat, with its parent. Undefined while the chat may not be changed. */
function changeableMessage(id: string) {
  const chat = currentChat.value;
  if (!chat || liveReplies.value.has(chat.id) || needsOtherAssistant.value) return undefined;
  const path = pathTo(chat, id);
  const message = path.at(-1);
  return message && { chat, message, parent: path.at(-2) };
}

/** Asks a new version of a question, with the same documents. */
export function editQuestion(questionId: string, text: string): void {
  const found = changeableMessage(questionId);
  if (!found) return;
  const { documents } = found.message;
  startReply(found.chat, { ...newMessage("user", text, found.parent), documents });
}

/** Answers a question that has no reply, as the last one of an imported chat may not. */
export function answerQuestion(questionId: string): void {
  const found = changeableMessage(questionId);
  if (found) startReply(found.chat, found.message);
}

/** Writes a new version of a reply. */
export function regenerate(replyId: string): void {
  const found = changeableMessage(replyId);
  if (found) startReply(found.chat, found.parent);
}

export function continueReply(replyId: string): void {
  const found = changeableMessage(replyId);
  if (found) void writeReply(found.chat.id, found.message);
}

/** Selects the branch that runs through a message. */
export function showVersion(messageId: string): void {
  const chat = changeableMessage(messageId)?.chat;
  if (chat) void updateChat(chat.id, selectLeaf(chat, preferredLeaf(chat, messageId)));
}

/** Selects the branch of a chat that best matches a search. */
export function showSearchResult(chat: Chat, words: readonly string[]): void {
  if (words.length === 0 || liveReplies.value.has(chat.id)) return;
  const leaf = bestMatchingLeaf(chat, words);
  if (leaf !== null && leaf !== chat.leaf) void updateChat(chat.id, selectLeaf(chat, leaf));
}

/** Deletes a chat, and shows a notice that offers to undo that. */
export function deleteChat(chat: Chat): void {
  const wasCurrent = currentChat.value?.id === chat.id;
  if (wasCurrent) navigate("#/", { replace: true });
  void removeChat(chat.id);

  function undo() {
    void addChats([chat]);
    if (wasCurrent) navigate(`#/chat/${chat.id}`);
  }
  notify(t.deleted(chat.title), { action: { label: t.undo, run: undo } });
}
