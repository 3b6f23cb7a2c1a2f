import { FileText, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { formatDuration, joinDetails } from "../../i18n/format.js";
import { engine, info } from "../../session/index.js";
import { IconButton } from "../../ui/index.js";
import type { Attachment } from "../tree.js";
import { attachedTo, opening, setAttached } from "./attachments.js";
import { countTokens, readingRate } from "./reading-time.js";
import { t } from "./strings.js";

/** Those of a message that has been sent. */
export function DocumentChips({ documents }: { documents: readonly Attachment[] }) {
  if (!documents.length) return null;
  return (
    <ul class="documents" aria-label={t.documents}>
      {documents.map(({ name, tokens }) => (
        <Chip name={name} detail={tokens ? t.tokens(tokens) : ""} />
      ))}
    </ul>
  );
}

/** Those that wait in the message box. */
export function Attached({ chatId }: { chatId: string }) {
  const [documents, client, model] = [attachedTo(chatId), engine.value, info.value];
  const [rate, setRate] = useState<number>();
  useEffect(() => {
    if (!client || !model || !documents.length) return;
    let isCurrent = true;
    async function measure() {
      const counts = new Map<string, number>();
      for (const { id, text } of documents) counts.set(id, await countTokens(client!, text));
      const counted = attachedTo(chatId).map((d) => ({
        ...d,
        tokens: counts.get(d.id) ?? d.tokens,
      }));
      if (isCurrent) setAttached(chatId, counted);
      const measured = await readingRate(client!, model!);
      if (isCurrent) setRate(measured);
    }
    measure().catch(() => undefined); // Sending will say what is wrong with the model.
    return () => (isCurrent = false);
  }, [client, model, documents.map(({ id }) => id).join()]);

  if (!documents.length && !opening.value.length) return null;
  const remove = (id: string) =>
    setAttached(
      chatId,
      documents.filter((each) => each.id !== id),
    );
  return (
    <>
      <ul class="documents" aria-label={t.documents}>
        {documents.map(({ id, name, tokens = 0 }) => (
          <Chip
            key={id}
            name={name}
            detail={
              tokens
                ? joinDetails(t.tokens(tokens), !!rate && t.toRead(formatDuration(tokens / rate)))
                : ""
            }
          >
            <IconButton
              icon={X}
              label={t.remove(name)}
              class="quiet small"
              onClick={() => remove(id)}
            />
          </Chip>
        ))}
        {opening.value.map(({ name }) => (
          <Chip name={name} detail={t.opening} />
        ))}
      </ul>
      <p class="small muted">{t.caveat}</p>
    </>
  );
}

function Chip(props: { name: string; detail: string; children?: ComponentChildren }) {
  return (
    <li class="chip">
      <FileText />
      <span class="truncate">{props.name}</span> <span class="muted">{props.detail}</span>
      {props.children}
    </li>
  );
}
