import { ArrowDown } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import { useAutoScroll } from "../../ui/auto-scroll.js";
import { IconButton, lazy } from "../../ui/index.js";
import { needsOtherAssistant, shownPath } from "../actions.js";
import { pickedId } from "../choices.js";
import { isCompared } from "../groups.js";
import { liveReplies } from "../replies.js";
import { t } from "../strings.js";
import { type Chat, childrenByParent, type Message } from "../tree.js";
import { Question } from "./question.js";
import { Reply } from "./reply.js";
import type { TurnProps } from "./versions.js";

const comparisonModule = lazy(() => import("./comparison.js"));

/** The messages of a chat's selected branch. It scrolls along with a growing reply. */
export function Thread({ chat }: { chat: Chat }) {
  const live = liveReplies.value.get(chat.id);
  const path = shownPath(chat);
  const children = childrenByParent(chat);
  const { scroller, isFollowing, scrollToEnd } = useAutoScroll();
  useLayoutEffect(() => {
    if (live) scrollToEnd();
  }, [live]);

  function renderTurn(message: Message, depth: number) {
    const versions = children.get(message.parent)!;
    const index = versions.indexOf(message);
    const props: TurnProps = {
      chatId: chat.id,
      message,
      isLast: depth === path.length - 1,
      busy: live !== undefined || needsOtherAssistant.value,
      position: index + 1,
      count: versions.length,
      previousId: versions[index - 1]?.id,
      nextId: versions[index + 1]?.id,
    };
    // The key is the depth, so that the focus stays on a button that steps between versions.
    if (message.role === "user") return <Question key={depth} {...props} />;
    // Until its code has been fetched, a comparison's selected reply stands alone.
    const Comparison = message.group !== undefined && comparisonModule.value?.Comparison;
    if (Comparison && isCompared(chat, message)) {
      return <Comparison key={message.group} chat={chat} shown={message} isLast={props.isLast} />;
    }
    const isPicked = message.group !== undefined && pickedId(chat, message.group) === message.id;
    const ownLive = live?.messages.has(message.id) ? live : undefined;
    return <Reply key={depth} {...props} isPicked={isPicked} live={ownLive} />;
  }

  return (
    <div class="thread">
      <section ref={scroller} class="scroller" aria-label={t.conversation} tabIndex={0}>
        <div class="turns">{path.map(renderTurn)}</div>
      </section>
      {!isFollowing && (
        <IconButton icon={ArrowDown} label={t.latest} class="to-end" onClick={scrollToEnd} />
      )}
    </div>
  );
}
