"""Texts and chats as the tokens that the model reads, and which of those are scored."""

from collections.abc import AsyncIterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from rwkv_web.errors import OptionError
from rwkv_web.serving.options import OptionReader
from rwkv_web.serving.requests import Defaults, read_chat, read_messages
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.templates import (
    TEMPLATES,
    ChatMessage,
    ChatPrompt,
    Template,
    history_text,
    unix_lines,
)
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.datasets.rows import ChatRow, TextPair
from rwkv_web.tuning.example import Example, Pair, common_length

# A long text is encoded in pieces. A cut is safe if this many characters on each side of it give
# the same tokens apart as together.
SEAM_CHARACTERS = 200
CUTS_TRIED = 64
MAX_UNCUT_CHARACTERS = 1 << 20


class Span(NamedTuple):
    """A stretch of a chat's text."""

    text: str
    scored: bool


def encode_text(text: str, tokenizer: Tokenizer) -> Example:
    """A text, and then the token that ends a text, as RWKV's trainers add it."""
    tokens = tokenizer.encode(unix_lines(text)) if text.strip() else []
    if tokens and tokens[-1] not in tokenizer.end_ids:
        tokens += tokenizer.end_ids[:1]
    return Example.whole(tokens)


def encode_text_pair(pair: TextPair, tokenizer: Tokenizer) -> Pair:
    """Two texts that go on from a prompt, each with the token that ends a text, as TRL adds it."""
    if pair.prompt:
        prompt = tokenizer.encode(unix_lines(pair.prompt))
        chosen, rejected = (
            [*tokenizer.encode_part(unix_lines(text), False, True), *tokenizer.end_ids[:1]]
            for text in (pair.chosen, pair.rejected)
        )
        return Pair(Example.after(prompt, chosen), Example.after(prompt, rejected))

    chosen, rejected = (
        encode_text(text, tokenizer).tokens.tolist() for text in (pair.chosen, pair.rejected)
    )
    shared = common_length(chosen, rejected)
    if shared == 0:
        raise OptionError(
            "It has no prompt, and its two texts do not begin alike. Add one, as prompt.",
            key="prompt",
        )
    prompt = chosen[:shared]
    return Pair(Example.after(prompt, chosen[shared:]), Example.after(prompt, rejected[shared:]))


async def encode_slices(
    slices: AsyncIterator[str], tokenizer: Tokenizer
) -> AsyncIterator[list[int]]:
    """The tokens of a text of any length, in pieces. A blank text has none."""
    pending = ""
    is_first = True
    async for text in slices:
        cut = _find_safe_cut(pending, tokenizer)
        if cut:
            yield tokenizer.encode_part(pending[:cut], is_first, last=False)
            pending = pending[cut:]
            is_first = False
        elif len(pending) > MAX_UNCUT_CHARACTERS:  # it is all one word
            yield tokenizer.encode_part(pending, is_first, last=True)
            pending = ""
            is_first = False
        pending += text
    if pending.strip() or not is_first:
        yield tokenizer.encode_part(pending, is_first, last=True)


def _find_safe_cut(text: str, tokenizer: Tokenizer) -> int:
    """An offset near the end that no token spans, or 0. The start of a line is the likeliest."""

    def encode(part: str) -> list[int]:
        return tokenizer.encode_part(part, first=False, last=False)

    offsets = range(len(text) - SEAM_CHARACTERS, SEAM_CHARACTERS, -1)
    line_starts = (offset for offset in offsets if text[offset - 1] == "\n")
    for offset in chain(islice(line_starts, CUTS_TRIED), offsets[:CUTS_TRIED]):
        left = text[offset - SEAM_CHARACTERS : offset]
        right = text[offset : offset + SEAM_CHARACTERS]
        left_tokens = encode(left)
        if left_tokens and left_tokens + encode(right) == encode(left + right):
            return offset
    return 0


def encode_chat(
    chat: ChatRow,
    tokenizer: Tokenizer,
    defaults: Defaults,
    max_length: int | None,
    rival: ChatRow | None = None,
) -> Example:
    """The prompt that chatting makes for the last reply, and then that reply.

    A reply is scored with the stop after it, so that the model learns to end. Encoding may stop
    early, once there are more than `max_length` tokens. `rival` is the other side of a pair.
    """
    sections = _render_sections(chat, defaults, rival)
    if not tokenizer.splits_at_turns:  # chatting then encodes the prompt in one piece
        sections = [list(chain.from_iterable(sections))]

    tokens: list[int] = []
    scored: list[bool] = []
    for index, spans in enumerate(sections):
        is_last = index == len(sections) - 1
        section = _encode_section(spans, tokenizer, first=index == 0, last=is_last)
        tokens += section.tokens.tolist()
        scored += section.scored.tolist()
        if max_length is not None and len(tokens) > max_length:
            break
    if scored:
        scored[0] = False
    return Example(np.array(tokens, np.uint32), np.array(scored, bool))


def _encode_section(spans: list[Span], tokenizer: Tokenizer, first: bool, last: bool) -> Example:
    """A section's tokens. One that lies across two spans belongs to the later."""
    text = "".join(span.text for span in spans)
    tokens = tokenizer.encode_part(text, first, last)
    scored: list[bool] = []
    offset = 0
    for index, span in enumerate(spans):
        offset += len(span.text)
        end = len(tokens)
        if offset < len(text):
            prefix = tokenizer.encode_part(text[:offset], first, last=True)
            if last and index == len(spans) - 2:
                tokens = _keep_prompt_tokens(prefix, text[offset:], tokens, tokenizer)
            end = common_length(tokens, prefix)
        scored += [span.scored] * (end - len(scored))
    return Example(np.array(tokens, np.uint32), np.array(scored, bool))


def _keep_prompt_tokens(
    prompt: list[int], reply: str, together: list[int], tokenizer: Tokenizer
) -> list[int]:
    """A chat's model starts from the prompt's own tokens, so none may merge with the reply."""
    if together[: len(prompt)] == prompt:
        return together
    reply_tokens = tokenizer.encode_part(reply, first=False, last=True)
    return prompt + reply_tokens if tokenizer.decode(reply_tokens) == reply else together


def _render_sections(chat: ChatRow, defaults: Defaults, rival: ChatRow | None) -> list[list[Span]]:
    """The chat's text, in the sections that chatting encodes one by one."""
    template = TEMPLATES[defaults["template"]]
    *earlier_replies, last_reply = _replies_of(chat)
    thought = _thought_of(last_reply, template)
    # Both sides of a pair need one prompt, so it leaves room for the thought of either.
    rival_thought = _thought_of(_replies_of(rival)[-1], template) if rival else ""
    prompt = _render_prompt(chat, defaults, has_thought=bool(thought or rival_thought))

    sections = []
    history = zip(earlier_replies, chat.scored, strict=False)
    for section in prompt.sections:
        if section.startswith(template.assistant):
            reply, scored = next(history)
            sections.append(_split_history_section(section, reply, scored, template))
        else:
            sections.append([Span(section, False)])

    answer = history_text(last_reply, template)
    prompt_opens_thought = len(prompt.ending) > len(template.assistant)
    written = answer
    if thought and chat.is_cut_short and not answer:
        written = THOUGHT_OPEN + thought
    elif thought or prompt_opens_thought:
        written = f"{THOUGHT_OPEN}{thought}{THOUGHT_CLOSE}\n{answer}"
    rest = template.open_turn(template.assistant, written)[len(prompt.ending) :]
    if not chat.is_cut_short:
        rest += template.stops[0]
    # An empty reply is nothing to imitate, but it can be compared with another.
    is_scored = chat.scored[-1] and (bool(answer) or rival is not None)
    sections.append([Span(prompt.ending, False), Span(rest, is_scored)])
    return sections


def _replies_of(chat: ChatRow) -> list[ChatMessage]:
    # A request may not end with a tool call, so an empty question follows the last reply.
    messages = read_messages([*chat.messages, {"role": "user", "content": ""}])
    return [message for message in messages if message.role == "assistant"]


def _render_prompt(chat: ChatRow, defaults: Defaults, has_thought: bool) -> ChatPrompt:
    """The prompt for the last reply, from the very code that answers a chat request."""
    # An empty reply stands in for it, in case the message before it is a reply too.
    messages = [*chat.messages[:-1], {"role": "assistant", "content": ""}]
    request = {**chat.options, "messages": messages}
    prompt = read_chat(OptionReader(request), defaults).prompt
    if has_thought and THOUGHT_CLOSE.removesuffix(">") in prompt.ending:
        # This prompt skips the thought. Only one that leaves it open can lead to this reply.
        request |= {"thinking": "full", "reasoning_effort": None}
        prompt = read_chat(OptionReader(request), defaults).prompt
    return prompt


def _split_history_section(
    section: str, reply: ChatMessage, scored: bool, template: Template
) -> list[Span]:
    """An earlier reply's section, as its label, the reply with its stop, and the turns after it."""
    answer = history_text(reply, template)
    start = len(template.assistant)
    end = len(template.open_turn(template.assistant, answer))
    end += len(next((stop for stop in template.stops if section.startswith(stop, end)), ""))
    return [
        Span(section[:start], False),
        Span(section[start:end], scored and bool(answer)),
        Span(section[end:], False),
    ]


def _thought_of(reply: ChatMessage, template: Template) -> str:
    """A reply's thought, from its own field or from the tags that open its text."""
    text = template.escape(reply.content).lstrip()
    tagged = ""
    if text.startswith(THOUGHT_OPEN):
        tagged, _, _ = text.removeprefix(THOUGHT_OPEN).partition(THOUGHT_CLOSE)
    thought = tagged if tagged.strip() else template.escape(reply.thought)
    return thought if thought.strip() else ""
