import { ArrowUp, Paperclip, Square } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { isSwitching } from "../../assistants/actions.js";
import { openFiles, pickFilesFor } from "../../files/receivers.js";
import { canThink, chatFormat, THINKING_MODES, thinking } from "../../options/reply-options.js";
import { draft } from "../../storage/drafts.js";
import { hasKeyboard, IconButton, ignoreDoubleClick, TextBox, useEscape } from "../../ui/index.js";
import { needsOtherAssistant, send } from "../actions.js";
import { CHOSEN_DOCUMENTS, pendingFiles, takeAttachments } from "../documents/attachments.js";
import { UnsentDocuments } from "../documents/chips.js";
import { REPLY_COUNTS, replyCount } from "../groups.js";
import { liveReplies } from "../replies.js";
import { chatsLoaded } from "../store/chats.js";
import { t } from "../strings.js";
import { AssistantPicker } from "./assistant-controls.js";
import { COMPOSER, useFocusTarget } from "./focus.js";

/** The message box under a chat. `chatId` is empty for a new chat. */
export function Composer({ chatId }: { chatId: string }) {
  const field = useRef<HTMLTextAreaElement>(null);
  const text = draft(`chat.${chatId}`);
  const live = liveReplies.value.get(chatId);
  const isNewChat = chatId === "";

  /** A function, since Enter may come before the render that follows the last keystroke. */
  function canSend(): boolean {
    if (live || pendingFiles.value.length > 0 || needsOtherAssistant.value) return false;
    if (isSwitching.value) return false; // The message would go to the assistant before.
    return text.value.trim() !== "" && (isNewChat || chatsLoaded.value);
  }

  function focus() {
    if (hasKeyboard()) field.current?.focus();
  }

  function submit() {
    if (!canSend()) return;
    const message = text.value.trim();
    text.value = "";
    send(message, takeAttachments(chatId));
    focus();
  }

  function stop() {
    live?.stop();
    focus();
  }

  function attachPastedFiles(event: ClipboardEvent) {
    const clipboard = event.clipboardData;
    // Text from a word processor comes as HTML with a picture of itself, which is no attachment.
    if (!clipboard?.files.length || clipboard.types.includes("text/html")) return;
    event.preventDefault();
    void openFiles({ files: [...clipboard.files] }, CHOSEN_DOCUMENTS);
  }

  useEscape(live?.stop);
  useLayoutEffect(focus, [chatId]);
  useFocusTarget(COMPOSER, field);
  // Regenerate and Continue vanish once they are pressed, which leaves the focus nowhere.
  useEffect(() => {
    if (live && document.activeElement === document.body) focus();
  }, [live]);

  return (
    <div class="composer" onPaste={attachPastedFiles}>
      <UnsentDocuments chatId={chatId} />
      <TextBox
        field={field}
        aria-label={t.message}
        placeholder={t.placeholder}
        value={text.value}
        onChange={(value) => (text.value = value)}
        onEnter={submit}
      />
      <div class="row">
        <IconButton
          icon={Paperclip}
          label={t.attach}
          onClick={() => pickFilesFor(CHOSEN_DOCUMENTS)}
        />
        <div class="pickers grow">
          {isNewChat && <AssistantPicker />}
          {canThink.value && <ThinkingPicker />}
          <ReplyCountPicker />
        </div>
        {live ? (
          <IconButton
            key="stop"
            icon={Square}
            label={t.stop}
            class="primary stop"
            onClick={ignoreDoubleClick(stop)}
          />
        ) : (
          <IconButton
            key="send"
            icon={ArrowUp}
            label={t.send}
            class="primary"
            disabled={!canSend()}
            onClick={ignoreDoubleClick(submit)}
          />
        )}
      </div>
    </div>
  );
}

function ReplyCountPicker() {
  return (
    <span class="picker" title={t.replyCountHint}>
      <select
        aria-label={t.replyCount}
        value={replyCount.value}
        onChange={(event) => (replyCount.value = Number(event.currentTarget.value))}
      >
        {REPLY_COUNTS.map((count) => (
          <option value={count}>{t.replies(count)}</option>
        ))}
      </select>
    </span>
  );
}

function ThinkingPicker() {
  return (
    <label class="picker" title={t.thinkingHint}>
      <span>{t.thinking}</span>
      <select
        value={chatFormat.value.thinking ?? "off"}
        onChange={(event) => (thinking.value = THINKING_MODES[event.currentTarget.selectedIndex])}
      >
        {THINKING_MODES.map((mode) => (
          <option value={mode}>{t.thinkingModes[mode]}</option>
        ))}
      </select>
    </label>
  );
}
