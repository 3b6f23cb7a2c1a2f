import { AssistantNotice } from "./assistant-controls.js";
import { ModelStatus } from "../../models/index.js";
import { info } from "../../session/index.js";
import { isStarter } from "../../session/model-title.js";
import { route } from "../../ui/route.js";
import { currentChat } from "../actions.js";
import { Composer } from "./composer.js";
import { finishedReply } from "../replies.js";
import { chatsLoaded, saveChats, storageProblem } from "../store/chats.js";
import { t } from "../strings.js";
import { Thread } from "./thread.js";
import { exportAll } from "../files/import-export.js";
import { Welcome } from "./welcome.js";
import "./chat.css";

export function ChatView() {
  const chat = currentChat.value;
  const wanted = route.value.detail;
  const opening = wanted && !chatsLoaded.value;

  return (
    <div class="chat">
      <div class="chat-notices">
        <ModelStatus />
        <StorageNotice />
        {chat && <AssistantNotice chat={chat} />}
        {wanted && !chat && !opening && <p class="notice warning">{t.missing}</p>}
      </div>
      {chat ? <Thread key={chat.id} chat={chat} /> : opening ? <div class="thread" /> : <Welcome />}
      <div class="chat-foot">
        <Composer chatId={wanted ?? ""} />
        <Caveats begun={!!chat} />
      </div>
      <Announcer />
    </div>
  );
}

function StorageNotice() {
  const problem = storageProblem.value;
  if (!problem) return null;
  return (
    <div class="notice warning stack" role="alert">
      <p>{t.storage[problem]}</p>
      <div class="row">
        <button type="button" class="small" onClick={exportAll}>
          {t.exportAll}
        </button>
        <button type="button" class="small" onClick={saveChats}>
          {t.retry}
        </button>
      </div>
    </div>
  );
}

function Caveats({ begun }: { begun: boolean }) {
  return (
    <p class="caveats">
      {begun && isStarter(info.value) && (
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

/** A screen reader says a reply once, when it is whole, and not token by token. */
function Announcer() {
  const reply = finishedReply.value;
  return (
    <div class="visually-hidden" role="status">
      {reply && <p key={reply.id}>{reply.error ?? reply.content}</p>}
    </div>
  );
}
