"""A row as the tokens that the model reads, and which of them are scored."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import chain, islice

import numpy as np

from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.templates import THINKING, Message, Template, cleaned, render_chat, unix_lines
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.rows import ChatRow

Section = list[tuple[str, bool]]  # texts, and whether each is scored

SEAM = 200  # characters on each side of a cut that must encode as they do together
CUTS_TRIED = 64
MAX_UNCUT = 1 << 20  # characters


def encode_text(text: str, tokenizer: Tokenizer) -> Example:
    """With the token that ends a text, as RWKV's trainers add it."""
    tokens = tokenizer.encode(unix_lines(text)) if text.strip() else []
    if tokens and tokens[-1] not in tokenizer.end_ids:
        tokens += tokenizer.end_ids[:1]
    return Example.whole(tokens)


def encode_chat(
    row: ChatRow, tokenizer: Tokenizer, template: Template, thinking: str, most: float
) -> Example:
    """Section by section, as chatting does. It may stop once it has over `most` tokens."""
    sections = list(_sections(row, template, thinking))
    if not tokenizer.parts_at_turns:
        sections = [list(chain(*sections))]
    tokens: list[int] = []
    scored: list[bool] = []
    for index, section in enumerate(sections):
        encode = partial(tokenizer.encode_part, first=index == 0)
        text = "".join(part for part, _ in section)
        ids, offset = encode(text, last=index == len(sections) - 1), 0
        for part, counts in section:
            offset += len(part)
            whole = offset == len(text) or len(scored) > most
            end = len(ids) if whole else _shared(ids, encode(text[:offset], last=True))
            scored += [counts] * (len(tokens) + end - len(scored))
        tokens += ids
        if len(tokens) > most:
            break
    return Example(np.array(tokens, np.uint32), np.array([False, *scored[1:]])[: len(tokens)])


async def encode_slices(
    slices: AsyncIterator[str], tokenizer: Tokenizer
) -> AsyncIterator[list[int]]:
    """The tokens of a whole text that is never held whole."""
    held, first = "", True
    async for text in slices:
        if held and (cut := _cut(held, tokenizer)):
            yield tokenizer.encode_part(held[:cut], first, last=False)
            held, first = held[cut:], False
        elif len(held) > MAX_UNCUT:  # all one word
            yield tokenizer.encode_part(held, first, last=True)
            held, first = "", False
        held += text
    yield tokenizer.encode_part(held, first, last=True) if held.strip() or not first else []


def _sections(row: ChatRow, template: Template, thinking: str) -> Iterator[Section]:
    """A reply is scored with the stop after it, so that the model learns to end it."""
    *earlier, last = [n for n, message in enumerate(row.messages) if message.role == "assistant"]
    asked = [*row.messages[:last], Message("assistant", "")]
    prompt, label, replies = render_chat(asked, template, "off"), template.assistant, iter(earlier)
    for section in prompt.sections:
        if not section.startswith(label):
            yield [(section, False)]
            continue
        index = next(replies)
        reply = template.open_turn("", cleaned(row.messages[index], template))
        rest = section[len(label) :]
        stop = next((s for s in template.stops if rest.startswith(s, len(reply))), "")
        counts = bool(reply) and earlier.index(index) not in row.unscored
        yield [(label, False), (reply + stop, counts), (rest[len(reply + stop) :], False)]
    reply = _last_reply(row.messages[last], template, thinking)
    opening = next(o for o in (THINKING[thinking], THINKING["full"], "") if reply.startswith(o))
    ending = template.open_turn(label, opening)
    rest = template.open_turn(label, reply)[len(ending) :] + template.stops[0]
    yield [(ending, False), (rest, bool(reply) and len(earlier) not in row.unscored)]


def _last_reply(message: Message, template: Template, thinking: str) -> str:
    """Only this one keeps its thought: chatting drops those of the history."""
    answer, thought = cleaned(message, template), template.escape(message.thought)
    if (text := template.escape(message.content).lstrip()).startswith(THOUGHT_OPEN):
        thought = text.removeprefix(THOUGHT_OPEN).partition(THOUGHT_CLOSE)[0]
    if not thought.strip():
        thought = ""
    if answer and (thought or thinking != "off"):
        return f"{THOUGHT_OPEN}{thought}{THOUGHT_CLOSE}\n{answer}"
    return answer


def _shared(tokens: list[int], start: list[int]) -> int:
    pairs = enumerate(zip(tokens, start, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(tokens), len(start)))


def _cut(text: str, tokenizer: Tokenizer) -> int:
    """A late place that no token spans, or 0. The start of a line is the likeliest."""
    encode, end = partial(tokenizer.encode_part, first=False, last=False), len(text) - SEAM
    lines = (at for at in range(end, SEAM, -1) if text[at - 1] == "\n")
    for at in chain(islice(lines, CUTS_TRIED), range(end, SEAM, -1)[:CUTS_TRIED]):
        left, right = text[at - SEAM : at], text[at : at + SEAM]
        if (tokens := encode(left)) and tokens + encode(right) == encode(left + right):
            return at
    return 0
