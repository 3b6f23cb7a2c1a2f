import { AssistantNotice } from "./assistant-controls.js";
import { useDroppedFiles } from "../../files/receivers.js";
import { ModelStatus, TunedSystemNotice } from "../../models/index.js";
import { info } from "../../session/index.js";
import { isStarter } from "../../session/description.js";
import { Action } from "../../ui/index.js";
import { route } from "../../ui/route.js";
import { currentChat, currentSystem, needsOtherAssistant, setCurrentSystem } from "../actions.js";
import { DROPPED_DOCUMENTS } from "../documents/attachments.js";
import { announcement } from "../announcements.js";
import { Composer } from "./composer.js";
import { chatsLoaded, saveChats, storageProblem } from "../store/chats.js";
import { t } from "../strings.js";
import { Thread } from "./thread.js";
import { exportAll } from "../files/import-export.js";
import { Welcome } from "./welcome.js";
import "./chat.css";

/** The page's main view: notices, the current chat's messages and the message box. */
export function ChatView() {
  const chat = currentChat.value;
  const chatId = route.value.detail ?? "";
  const isLoading = chatId !== "" && !chatsLoaded.value;
  const isMissing = chatId !== "" && !chat && !isLoading;
  useDroppedFiles(DROPPED_DOCUMENTS);

  let messages = <Welcome />;
  if (chat) messages = <Thread key={chat.id} chat={chat} />;
  else if (isLoading) messages = <div class="thread" />;

  return (
    <div class="chat">
      <div class="chat-notices">
        <ModelStatus />
        <StorageNotice />
        {chat && <AssistantNotice chat={chat} />}
        {!needsOtherAssistant.value && !isLoading && (
          <TunedSystemNotice system={currentSystem.value} setSystem={setCurrentSystem} />
        )}
        {isMissing && <p class="notice warning">{t.missing}</p>}
      </div>
      {messages}
      <div class="chat-foot">
        <Composer chatId={chatId} />
        <ModelCaveats hasMessages={chat !== undefined} />
      </div>
      <Announcer />
    </div>
  );
}

/** The warning that chats are not being saved, with the ways out. */
function StorageNotice() {
  const problem = storageProblem.value;
  if (!problem) return null;
  return (
    <div class="notice warning stack" role="alert">
      <p>{t.storage[problem]}</p>
      <div class="row">
        <Action label={t.exportAll} run={exportAll} />
        <Action label={t.retry} run={saveChats} />
      </div>
    </div>
  );
}

/** The line under the message box that says if the model is the starter, or runs on the CPU. */
function ModelCaveats({ hasMessages }: { hasMessages: boolean }) {
  return (
    <p class="caveats">
      {hasMessages && isStarter(info.value) && (
        <span>
          {t.starterShort} <a href="#/models">{t.getModel}</a>
        </span>
      )}
      {info.value?.backend === "cpu" && (
        <span>
          {t.onCpu} <a href="#/diagnostics">{t.why}</a>
        </span>
      )}
    </p>
  );
}

/** A hidden region whose text a screen reader says. */
function Announcer() {
  const { number, text } = announcement.value;
  return (
    <div class="visually-hidden" role="status">
      {text && <p key={number}>{text}</p>}
    </div>
  );
}
