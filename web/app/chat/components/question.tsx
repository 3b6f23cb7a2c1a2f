import type { Signal } from "@preact/signals";
import { Pencil } from "lucide-preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { CopyButton, IconButton, TextBox } from "../../ui/index.js";
import { edit } from "../actions.js";
import { DocumentChips } from "../documents/chips.js";
import { optionalDraft } from "../../storage/drafts.js";
import { t } from "../strings.js";
import { type TurnProps, Versions } from "./versions.js";

/** One of the user's messages. It is shown as it was typed. */
export function Question({ message, busy, ...versions }: TurnProps) {
  const edited = optionalDraft(`edit.${message.id}`);
  const turn = useRef<HTMLElement>(null);

  function finish(text?: string) {
    edited.value = undefined;
    if (text) edit(message.id, text);
    turn.current?.focus({ preventScroll: true });
  }

  return (
    <article ref={turn} class="turn question" aria-label={t.user} tabIndex={-1}>
      <DocumentChips documents={message.documents ?? []} />
      {edited.value !== undefined ? (
        <Editor draft={edited} busy={busy} onFinish={finish} />
      ) : (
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
                onClick={() => (edited.value = message.content)}
              />
            </span>
            <Versions {...versions} busy={busy} />
          </div>
        </>
      )}
    </article>
  );
}

interface EditorProps {
  draft: Signal<string | undefined>;
  busy: boolean;
  onFinish: (text?: string) => void;
}

function Editor({ draft, busy, onFinish }: EditorProps) {
  const text = draft.value ?? "";
  const field = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  const canSubmit = !busy && text.trim() !== "";
  const submit = () => canSubmit && onFinish(text.trim());

  return (
    <div class="composer">
      <TextBox
        field={field}
        aria-label={t.editing}
        value={text}
        onChange={(value) => (draft.value = value)}
        onEnter={submit}
        onEscape={() => onFinish()}
      />
      <div class="row end">
        <button type="button" class="quiet small" onClick={() => onFinish()}>
          {t.cancel}
        </button>
        <button type="button" class="primary small" disabled={!canSubmit} onClick={submit}>
          {t.submitEdit}
        </button>
      </div>
    </div>
  );
}
