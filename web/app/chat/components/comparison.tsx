import { RefreshCw, X } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { Action, hasKeyboard, IconButton } from "../../ui/index.js";
import { continueReplies, needsOtherAssistant, pickReply, regenerate } from "../actions.js";
import { canBeJudged, isSameAnswer, pickedId } from "../choices.js";
import { awaitsPick, groupOf, setCompared } from "../groups.js";
import { liveReplies } from "../replies.js";
import { updateChat } from "../store/chats.js";
import { useWrittenElsewhere } from "../store/locks.js";
import { t } from "../strings.js";
import { type Chat, type Message, preferredLeaf, selectLeaf } from "../tree.js";
import { Candidate } from "./candidate.js";
import { correctionDraft, CorrectionEditor } from "./correction.js";
import { COMPOSER, moveFocusTo, useFocusTarget } from "./focus.js";
import { ModelAndSpeed, Waiting } from "./reply-parts.js";
import { ReplyTabs, useFitsColumns } from "./reply-tabs.js";
import { SamenessNotice } from "./sameness-notice.js";
import "./comparison.css";

interface Props {
  chat: Chat;
  /** The reply of the group that is on the chat's selected branch. */
  shown: Message;
  /** Whether it ends that branch. */
  isLast: boolean;
}

/** A group of replies, side by side or as tabs, for the user to pick one. */
export function Comparison({ chat, shown, isLast }: Props) {
  const replies = groupOf(chat, shown);
  const picked = pickedId(chat, shown.group!);
  const isUndecided = awaitsPick(chat, shown);
  const liveInChat = liveReplies.value.get(chat.id);
  const live = replies.some(({ id }) => liveInChat?.messages.has(id)) ? liveInChat : undefined;
  const busy = liveInChat !== undefined || needsOtherAssistant.value;

  const section = useRef<HTMLElement>(null);
  const hasColumns = useFitsColumns(section, replies.length);
  useFocusTarget(shown.group!, section);
  const [viewedId, setViewedId] = useState(shown.id);
  const selectedId = isUndecided ? shown.id : viewedId;

  /** Until the user has decided, the chat follows the tab that is shown. Later, tabs only show. */
  function selectTab({ id }: Message) {
    setViewedId(id);
    if (isUndecided) void updateChat(chat.id, selectLeaf(chat, id));
    if (!live) section.current!.scrollIntoView({ block: "nearest" });
  }

  async function pick({ id }: Message) {
    await pickReply(chat.id, id);
    const endsChat = preferredLeaf(chat, id) === id;
    moveFocusTo(endsChat && hasKeyboard() ? COMPOSER : id);
  }

  function close() {
    setCompared(chat.id, shown, false);
    moveFocusTo(shown.id);
  }

  function renderCandidate(reply: Message, index: number) {
    const firstSame = replies.findIndex((other) => isSameAnswer(other, reply));
    const isRepeat = !live && firstSame < index && canBeJudged(reply);
    const tabLayout = reply.id === selectedId ? "tab" : "hidden tab";
    return (
      <Candidate
        key={reply.id}
        chatId={chat.id}
        reply={reply}
        number={index + 1}
        sameAs={isRepeat ? firstSame + 1 : undefined}
        isPicked={reply.id === picked}
        layout={hasColumns ? "column" : tabLayout}
        live={live}
        busy={busy}
        onPick={() => pick(reply)}
      />
    );
  }

  const isBeingCorrected = ({ id }: Message) => correctionDraft(chat.id, id).value !== undefined;
  const isAnswered = ({ id }: Message) => chat.messages.some(({ parent }) => parent === id);
  const cutShort = replies.filter((reply) => reply.ending !== "stop" && !isAnswered(reply));
  const firstUnended = replies.find(({ ending }) => !ending);
  const isWrittenElsewhere = useWrittenElsewhere(
    chat.id,
    firstUnended?.id ?? "",
    !live && !!firstUnended,
  );
  const canContinue = isLast && !busy && !isWrittenElsewhere && cutShort.length > 0;
  const errors = new Set(replies.map(({ error }) => error).filter(Boolean));
  const hint = picked === undefined ? t.withoutPick(replies.indexOf(shown) + 1) : t.pickAgain;

  return (
    <article
      ref={section}
      class="turn comparison"
      style={{ "--replies": replies.length }}
      aria-label={t.comparison}
      tabIndex={-1}
    >
      <header class="row">
        <div class="grow">
          <h2>{t.pickOne}</h2>
          <p>{hint}</p>
        </div>
        <IconButton
          icon={X}
          label={t.closeComparison}
          class="quiet small"
          disabled={!!live}
          onClick={close}
        />
      </header>
      {live && <Waiting live={live} />}
      {!hasColumns && (
        <ReplyTabs
          replies={replies}
          selectedId={selectedId}
          pickedId={picked}
          onSelect={selectTab}
        />
      )}
      <div class="candidates">{replies.map(renderCandidate)}</div>
      {!live && [...errors].map((error) => <p class="notice error">{error}</p>)}
      {!live && isUndecided && <SamenessNotice chat={chat} reply={shown} />}
      {replies.filter(isBeingCorrected).map((reply) => (
        <CorrectionEditor
          key={reply.id}
          chatId={chat.id}
          reply={reply}
          busy={busy}
          title={t.reply(replies.indexOf(reply) + 1)}
        />
      ))}
      <div class="turn-actions">
        {!live && (
          <IconButton
            icon={RefreshCw}
            label={t.regenerate}
            class="quiet small"
            disabled={busy}
            onClick={() => regenerate(shown.id)}
          />
        )}
        {canContinue && (
          <Action label={t.continue} run={() => continueReplies(cutShort.map(({ id }) => id))} />
        )}
        <ModelAndSpeed message={shown} onlyOnHover={false} />
      </div>
    </article>
  );
}
