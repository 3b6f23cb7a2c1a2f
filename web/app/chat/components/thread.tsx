import { ArrowDown } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import { IconButton } from "../../ui/index.js";
import { useFollowing } from "../../ui/auto-scroll.js";
import { awaitsAssistant, shownPath } from "../actions.js";
import { Question } from "./question.js";
import { liveReplies } from "../replies.js";
import { Reply } from "./reply.js";
import { t } from "../strings.js";
import { type Chat, childrenByParent } from "../tree.js";

export function Thread({ chat }: { chat: Chat }) {
  const live = liveReplies.value.get(chat.id);
  const path = shownPath(chat);
  const children = childrenByParent(chat);
  const { scroller, following, follow } = useFollowing();
  useLayoutEffect(() => {
    if (live) follow();
  }, [live]);

  return (
    <div class="thread">
      <section ref={scroller} class="scroller" aria-label={t.conversation} tabIndex={0}>
        <div class="turns">
          {path.map((message, depth) => {
            const siblings = children.get(message.parent)!;
            const index = siblings.indexOf(message);
            const turn = {
              message,
              busy: !!live || awaitsAssistant.value,
              position: index + 1,
              count: siblings.length,
              previous: siblings[index - 1]?.id,
              next: siblings[index + 1]?.id,
            };
            // Keyed by depth, so that the focus stays on a button that steps between versions.
            return message.role === "user" ? (
              <Question key={depth} {...turn} />
            ) : (
              <Reply
                key={depth}
                {...turn}
                live={live?.id === message.id ? live : undefined}
                last={depth === path.length - 1}
              />
            );
          })}
        </div>
      </section>
      {!following && (
        <IconButton icon={ArrowDown} label={t.latest} class="to-end" onClick={follow} />
      )}
    </div>
  );
}
