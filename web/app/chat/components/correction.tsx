// Correcting a reply by hand.
import { Pencil } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { joinDetails } from "../../i18n/format.js";
import { optionalDraft } from "../../storage/drafts.js";
import { IconButton, TextBox } from "../../ui/index.js";
import { correctReply } from "../actions.js";
import { t } from "../strings.js";
import type { Message } from "../tree.js";
import { moveFocusTo } from "./focus.js";

interface Props {
  chatId: string;
  reply: Message;
  /** Whether the chat may not be changed now. */
  busy: boolean;
}

interface EditorProps extends Props {
  /** Names the reply, where several are shown. */
  title?: string;
}

/** The text in a reply's editor. Undefined while that is closed. */
export function correctionDraft(chatId: string, replyId: string) {
  return optionalDraft(`correction.${chatId}.${replyId}`);
}

export function CorrectButton({ chatId, reply, busy }: Props) {
  return (
    <IconButton
      icon={Pencil}
      label={t.correct}
      class="quiet small"
      disabled={busy}
      onClick={() => (correctionDraft(chatId, reply.id).value ??= reply.content)}
    />
  );
}

/** The editor of a reply's text. The model can go on from its end, or from the cursor. */
export function CorrectionEditor({ chatId, reply, busy, title }: EditorProps) {
  const draft = correctionDraft(chatId, reply.id);
  const text = draft.value ?? "";
  const field = useRef<HTMLTextAreaElement>(null);
  const [cursor, setCursor] = useState(text.length);

  useLayoutEffect(() => {
    const textarea = field.current!;
    const followCursor = () => setCursor(textarea.selectionStart);
    textarea.setSelectionRange(text.length, text.length);
    textarea.focus();
    document.addEventListener("selectionchange", followCursor);
    return () => document.removeEventListener("selectionchange", followCursor);
  }, []);

  function change(value: string) {
    draft.value = value;
    setCursor(field.current!.selectionStart);
  }

  function isCorrection(value: string): boolean {
    return !busy && value.trim() !== "" && value.trim() !== reply.content.trim();
  }

  function close(focusedId: string | undefined) {
    draft.value = undefined;
    moveFocusTo(focusedId);
  }

  function save() {
    // From the draft, since Enter may come before the render that follows the last keystroke.
    const whole = (draft.value ?? "").trim();
    if (isCorrection(whole)) close(correctReply(reply.id, whole, false));
  }

  const start = text.slice(0, cursor).trimStart();
  const cutsText = text.slice(cursor).trim() !== "";
  return (
    <div class="composer correction">
      <TextBox
        field={field}
        aria-label={t.correction}
        value={text}
        onChange={change}
        onEnter={save}
        onEscape={() => close(reply.id)}
      />
      <p>{joinDetails(title, t.correctionHint)}</p>
      <div class="row end">
        <button type="button" class="quiet small" onClick={() => close(reply.id)}>
          {t.cancel}
        </button>
        <button
          type="button"
          class="small"
          disabled={!isCorrection(start)}
          onClick={() => close(correctReply(reply.id, start, true))}
        >
          {cutsText ? t.cutAndContinue : t.saveAndContinue}
        </button>
        <button type="button" class="primary small" disabled={!isCorrection(text)} onClick={save}>
          {t.saveCorrection}
        </button>
      </div>
    </div>
  );
}
