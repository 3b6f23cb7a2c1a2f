// What the user can do to a chat.
import { computed } from "@preact/signals";
import { defaultSystem } from "../options/reply-options.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { optionalDraft } from "../storage/drafts.js";
import { newId } from "../storage/ids.js";
import { SITE } from "../storage/preference.js";
import { notify } from "../ui/index.js";
import { navigate, route } from "../ui/route.js";
import { announce } from "./announcements.js";
import { canBeJudged, choicesAfterCorrection, choicesAfterPick } from "./choices.js";
import { closeComparisons, groupOf, newReplies, replyCount, setCompared } from "./groups.js";
import { liveReplies, writeReplies } from "./replies.js";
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
  const liveIds = [...(liveReplies.value.get(chat.id)?.messages.keys() ?? [])];
  const selected = pathTo(chat, chat.leaf);
  if (liveIds[0] === undefined) return selected;
  const group = chat.messages.find(({ id }) => id === liveIds[0])?.group;
  const isInLiveGroup = group !== undefined && selected.some((message) => message.group === group);
  return isInLiveGroup ? selected : pathTo(chat, liveIds[0]);
}

/** Asks a question at the end of the current chat, or starts a chat with it. */
export function send(text: string, documents: readonly Attachment[] = []): void {
  const chat = currentChat.value ?? startChat(text);
  const question = newMessage("user", text, shownPath(chat).at(-1));
  if (documents.length > 0) question.documents = documents;
  startReplies(chat, question);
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

/** Adds the question if it is new, adds empty replies under it, and starts to write those. */
function startReplies(chat: Chat, question: Message | undefined): void {
  const replies = newReplies(question, replyCount.value);
  const messages = question ? [question, ...replies] : replies;
  closeComparisons();
  void updateChat(chat.id, { ...selectLeaf(chat, replies[0]!.id), updated: Date.now() }, messages);
  void writeReplies(chat.id, replies);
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
  startReplies(found.chat, { ...newMessage("user", text, found.parent), documents });
}

/** Answers a question that has no reply, as the last one of an imported chat may not. */
export function answerQuestion(questionId: string): void {
  const found = changeableMessage(questionId);
  if (found) startReplies(found.chat, found.message);
}

/** Writes new versions of a reply. */
export function regenerate(replyId: string): void {
  const found = changeableMessage(replyId);
  if (found) startReplies(found.chat, found.parent);
}

/** Has the model go on with replies, which are versions of each other. */
export async function continueReplies(replyIds: readonly string[]): Promise<void> {
  const chat = changeableMessage(replyIds[0]!)?.chat;
  if (!chat) return;
  const replies = chat.messages.filter(({ id }) => replyIds.includes(id));
  // A correction that is continued was not the whole reply after all.
  for (const reply of replies.filter(isWholeCorrection)) {
    updateCorrectionPair(chat.id, { ...reply, ending: undefined });
  }
  const written = await writeReplies(chat.id, replies);
  // One that is stopped or too long may have gone astray, so its pair keeps only the user's text.
  for (const reply of written.filter(isWholeCorrection)) updateCorrectionPair(chat.id, reply);
}

function isWholeCorrection({ corrects, ending }: Message): boolean {
  return corrects !== undefined && ending === "stop";
}

function updateCorrectionPair(chatId: string, correction: Message): void {
  const chat = chats.value.get(chatId);
  if (chat) void updateChat(chatId, { choices: choicesAfterCorrection(chat, correction) });
}

/**
 * Adds the user's text as a new version of a reply, and returns its id.
 * @param isStart whether the text is only the start of a reply, which the model is to finish.
 */
export function correctReply(replyId: string, text: string, isStart: boolean): string | undefined {
  const found = changeableMessage(replyId);
  if (!found) return undefined;
  const { chat, message: original, parent } = found;
  const { thought, model, system } = original;
  const correction: Message = {
    ...newMessage("assistant", text, parent),
    thought,
    model,
    system,
    corrects: replyId,
    ending: isStart ? undefined : "stop",
  };
  const choices = choicesAfterCorrection(chat, correction);
  void updateChat(chat.id, { ...selectLeaf(chat, correction.id), choices }, [correction]);
  if (isStart) void continueReplies([correction.id]);
  else announce(t.correctionSaved);
  return correction.id;
}

/** Goes on with one reply of a group, and keeps that choice. It stops any others of the group. */
export async function pickReply(chatId: string, replyId: string): Promise<void> {
  const live = liveReplies.value.get(chatId);
  live?.stop();
  await live?.ended;

  const chat = chats.value.get(chatId);
  const reply = chat?.messages.find(({ id }) => id === replyId);
  if (!chat || !reply || !canBeJudged(reply)) return;
  const selection = selectLeaf(chat, preferredLeaf(chat, replyId));
  void updateChat(chatId, { ...selection, choices: choicesAfterPick(chat, reply) });
  setCompared(chatId, reply, false);
  announce(t.pickedReply(groupOf(chat, reply).indexOf(reply) + 1));
}

/** Selects the branch that runs through a message. */
export function showVersion(messageId: string): void {
  const found = changeableMessage(messageId);
  if (!found) return;
  const { chat, message } = found;
  setCompared(chat.id, message, false); // The arrows stay, to step on with.
  void updateChat(chat.id, selectLeaf(chat, preferredLeaf(chat, messageId)));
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
