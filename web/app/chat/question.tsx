import { Pencil } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { CopyButton, IconButton, TextBox } from "../ui/index.js";
import { edit } from "./actions.js";
import { t } from "./strings.js";
import { type TurnProps, Versions } from "./versions.js";

/** One of the user's messages. It is shown as it was typed. */
export function Question({ message, busy, ...versions }: TurnProps) {
  const [editing, setEditing] = useState<string>();
  const turn = useRef<HTMLElement>(null);

  function finish(text?: string) {
    setEditing(undefined);
    if (text) edit(message.id, text);
    turn.current?.focus({ preventScroll: true });
  }

  return (
    <article ref={turn} class="turn question" aria-label={t.user} tabIndex={-1}>
      {editing === message.id ? (
        <Editor initial={message.content} busy={busy} onFinish={finish} />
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
                onClick={() => setEditing(message.id)}
              />
            </span>
            <Versions {...versions} busy={busy} />
          </div>
        </>
      )}
    </article>
  );
}

function Editor(props: { initial: string; busy: boolean; onFinish: (text?: string) => void }) {
  const { initial, busy, onFinish } = props;
  const [text, setText] = useState(initial);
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
        onChange={setText}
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
