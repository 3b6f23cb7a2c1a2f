// Documents as they are shown: a chip with the file's name and size.
import { FileText, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Engine } from "rwkv-web";
import { formatDuration, joinDetails } from "../../i18n/format.js";
import { engine, info } from "../../session/index.js";
import { IconButton } from "../../ui/index.js";
import type { Attachment } from "../tree.js";
import { attachmentsOf, pendingFiles, setAttachments } from "./attachments.js";
import { countTokens, prefillRate } from "./reading-time.js";
import { t } from "./strings.js";

/** The documents of a message that has been sent. */
export function SentDocuments({ documents }: { documents: readonly Attachment[] }) {
  if (documents.length === 0) return null;
  return (
    <ul class="documents" aria-label={t.documents}>
      {documents.map(({ name, tokens }) => (
        <Chip name={name} detail={describeSize(tokens)} />
      ))}
    </ul>
  );
}

/** The documents in the message box, each with a button that removes it. */
export function UnsentDocuments({ chatId }: { chatId: string }) {
  const documents = attachmentsOf(chatId);
  const tokensPerSecond = useMeasurements(chatId);
  if (documents.length === 0 && pendingFiles.value.length === 0) return null;

  function remove(id: string) {
    const others = documents.filter((document) => document.id !== id);
    setAttachments(chatId, others);
  }

  return (
    <>
      <ul class="documents" aria-label={t.documents}>
        {documents.map(({ id, name, tokens }) => (
          <Chip key={id} name={name} detail={describeSize(tokens, tokensPerSecond)}>
            <IconButton
              icon={X}
              label={t.remove(name)}
              class="quiet small"
              onClick={() => remove(id)}
            />
          </Chip>
        ))}
        {pendingFiles.value.map(({ name }) => (
          <Chip name={name} detail={t.opening} />
        ))}
      </ul>
      <p class="small muted">{t.caveat}</p>
    </>
  );
}

/** Has the loaded model count the attachments' tokens, and returns its speed once that is known. */
function useMeasurements(chatId: string): number | undefined {
  const [tokensPerSecond, setTokensPerSecond] = useState<number>();
  const readyEngine = engine.value;
  const model = info.value;
  const documentIds = attachmentsOf(chatId).map(({ id }) => id);

  useEffect(() => {
    if (!readyEngine || !model || documentIds.length === 0) return;
    const controller = new AbortController();
    recordTokenCounts(chatId, readyEngine, controller.signal)
      .then(() => prefillRate(readyEngine, model))
      .then((rate) => {
        if (!controller.signal.aborted) setTokensPerSecond(rate);
      })
      .catch(() => undefined); // If the model has failed, sending will say so.
    return () => controller.abort();
  }, [readyEngine, model, documentIds.join()]);
  return tokensPerSecond;
}

async function recordTokenCounts(chatId: string, engine: Engine, signal: AbortSignal) {
  const counts = new Map<string, number>();
  for (const { id, text } of attachmentsOf(chatId)) counts.set(id, await countTokens(engine, text));
  signal.throwIfAborted();
  // The list is read again, since the message may have been sent meanwhile.
  const counted = attachmentsOf(chatId).map((document) => ({
    ...document,
    tokens: counts.get(document.id) ?? document.tokens,
  }));
  setAttachments(chatId, counted);
}

function describeSize(tokens: number | undefined, tokensPerSecond?: number): string {
  if (!tokens) return "";
  if (!tokensPerSecond) return t.tokens(tokens);
  return joinDetails(t.tokens(tokens), t.toRead(formatDuration(tokens / tokensPerSecond)));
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
