import { ArrowUp, Paperclip, Square } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { AssistantPicker } from "./assistant-controls.js";
import { canThink, chatFormat, THINKING, thinking } from "../../options/reply-options.js";
import {
  ignoreDoubleClick,
  hasKeyboard,
  IconButton,
  isComposing,
  pickFiles,
  TextBox,
} from "../../ui/index.js";
import { awaitsAssistant, send } from "../actions.js";
import { attach, opening, takeAttached } from "../documents/attachments.js";
import { Attached } from "../documents/chips.js";
import { liveReplies } from "../replies.js";
import { chatsLoaded } from "../store/chats.js";
import { draft } from "../../storage/drafts.js";
import { t } from "../strings.js";

/** `chatId` is empty for a chat that has not begun. One that is gone keeps its draft. */
export function Composer({ chatId }: { chatId: string }) {
  const field = useRef<HTMLTextAreaElement>(null);
  const text = draft(`chat.${chatId}`);
  const live = liveReplies.value.get(chatId);
  const isBusy = () => !!live || opening.value.length > 0 || awaitsAssistant.value;
  const canSend = () => !isBusy() && text.value.trim() !== "" && (!chatId || chatsLoaded.value);

  function focus() {
    if (hasKeyboard()) field.current?.focus();
  }
  useLayoutEffect(focus, [chatId]);
  // Regenerate and Continue vanish once pressed. The focus then comes here.
  useEffect(() => {
    if (live && document.activeElement === document.body) focus();
  }, [live]);

  useLayoutEffect(() => {
    if (!live) return;
    function onKeyDown(event: KeyboardEvent) {
      const closesAnother = document.querySelector("dialog[open], :popover-open, .drawer-open");
      const isFree = !event.defaultPrevented && !isComposing(event) && !closesAnother;
      if (event.key === "Escape" && isFree) live?.stop();
    }
    document.addEventListener("keydown", onKeyDown);
    return () => document.removeEventListener("keydown", onKeyDown);
  }, [live]);

  function submit() {
    if (!canSend()) return;
    const message = text.value.trim();
    text.value = "";
    send(message, takeAttached(chatId));
    focus();
  }

  function stop() {
    live?.stop();
    focus();
  }

  /** Text from a word processor comes with a picture of itself, which is not what was meant. */
  function onPaste(event: ClipboardEvent) {
    const { files = [], types = [] } = event.clipboardData ?? {};
    if (!files.length || types.includes("text/html")) return;
    event.preventDefault();
    void attach(chatId, [...files]);
  }

  return (
    <div class="composer" onPaste={onPaste}>
      <Attached chatId={chatId} />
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
          onClick={async () => attach(chatId, await pickFiles(""))}
        />
        {!chatId && <AssistantPicker />}
        {canThink.value && <ThinkingPicker />}
        <span class="grow" />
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

function ThinkingPicker() {
  return (
    <label class="picker" title={t.thinkingHint}>
      <span>{t.thinking}</span>
      <select
        value={chatFormat.value.thinking ?? "off"}
        onChange={(event) => (thinking.value = THINKING[event.currentTarget.selectedIndex])}
      >
        {THINKING.map((mode) => (
          <option value={mode}>{t.thinkingModes[mode]}</option>
        ))}
      </select>
    </label>
  );
}
