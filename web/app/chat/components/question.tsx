import { Pencil } from "lucide-preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { optionalDraft } from "../../storage/drafts.js";
import { Action, CopyButton, IconButton, TextBox } from "../../ui/index.js";
import { answerQuestion, editQuestion } from "../actions.js";
import { SentDocuments } from "../documents/chips.js";
import { t } from "../strings.js";
import { type TurnProps, Versions } from "./versions.js";

/** One of the user's messages, shown as it was typed, or the editor for it. */
export function Question({ chatId, message, isLast, busy, ...versions }: TurnProps) {
  const editedText = optionalDraft(`edit.${chatId}.${message.id}`);
  const article = useRef<HTMLElement>(null);

  function closeEditor() {
    editedText.value = undefined;
    article.current?.focus({ preventScroll: true });
  }

  function submitEdit() {
    const text = editedText.value?.trim();
    if (busy || !text) return;
    editQuestion(message.id, text);
    closeEditor();
  }

  return (
    <article ref={article} class="turn question" aria-label={t.user} tabIndex={-1}>
      <SentDocuments documents={message.documents ?? []} />
      {editedText.value === undefined ? (
        <>
          <div data-role="user" dir="auto">
            {message.content}
          </div>
          <div class="turn-actions">
            <span class="on-hover">
              <CopyButton text={message.content} />
              <IconButton
                icon={Pencil}
                label={t.edit}
                class="quiet small"
                disabled={busy}
                onClick={() => (editedText.value = message.content)}
              />
            </span>
            <Versions {...versions} busy={busy} />
            {isLast && !busy && <Action label={t.answer} run={() => answerQuestion(message.id)} />}
          </div>
        </>
      ) : (
        <Editor
          text={editedText.value}
          busy={busy}
          onChange={(text) => (editedText.value = text)}
          onSubmit={submitEdit}
          onCancel={closeEditor}
        />
      )}
    </article>
  );
}

interface EditorProps {
  text: string;
  busy: boolean;
  onChange: (text: string) => void;
  onSubmit: () => void;
  onCancel: () => void;
}

function Editor({ text, busy, onChange, onSubmit, onCancel }: EditorProps) {
  const field = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  const canSubmit = !busy && text.trim() !== "";

  return (
    <div class="composer">
      <TextBox
        field={field}
        aria-label={t.editing}
        value={text}
        onChange={onChange}
        onEnter={onSubmit}
        onEscape={onCancel}
      />
      <div class="row end">
        <button type="button" class="quiet small" onClick={onCancel}>
          {t.cancel}
        </button>
        <button type="button" class="primary small" disabled={!canSubmit} onClick={onSubmit}>
          {t.submitEdit}
        </button>
      </div>
    </div>
  );
}
