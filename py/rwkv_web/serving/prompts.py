"""Plans for reading a prompt: the cached state to start from, and the states to keep on the way."""

from array import array
from collections.abc import Sequence as Items
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from rwkv_web.backends.base import Progress
from rwkv_web.runtime import Sequence
from rwkv_web.serving.cache import Entry, Origin
from rwkv_web.text.templates import ChatPrompt
from rwkv_web.text.tokenizers import Tokenizer, utf8

_CHAT_KEY = b"chat"
_TOKENS_KEY = b"ids:"
_KEPT_TURNS = 4  # of a history that is read afresh; each costs a copy of the state
_MIN_GAIN = 16  # tokens that a state in the middle of a prompt must save to be worth its copy
_GUESS_MARGIN = 64
_REPORTED_TOKENS = 256


@dataclass(frozen=True)
class PromptPlan:
    origin: Origin
    start: Entry
    segments: list[tuple[list[int], bytes]]  # tokens to read, and the key for the state after them
    ending: list[int]  # never empty: a state does not hold the logits that came with it
    key: bytes | None = None  # of the whole prompt, where the generated ids may be added to it

    @property
    def length(self) -> int:
        return (
            self.start.tokens + sum(len(tokens) for tokens, _ in self.segments) + len(self.ending)
        )

    async def read_segments(self, sequence: Sequence, progress: Progress | None) -> "PromptPlan":
        """Read up to the ending, and give the plan for another sequence that starts there."""
        entry, done, total = self.start, 0, sum(len(tokens) for tokens, _ in self.segments)
        for tokens, key in self.segments:
            size = _REPORTED_TOKENS if progress else max(len(tokens), 1)
            for first in range(0, len(tokens), size):
                await sequence.read(part := tokens[first : first + size])
                if progress and total > _REPORTED_TOKENS:
                    progress("prompt", done := done + len(part), total)
            entry = Entry(await sequence.state(), entry.tokens + len(tokens))
            self.origin.put(key, entry)
        return replace(self, start=entry, segments=[])


def chat_keys(prompt: ChatPrompt, tokenizer: Tokenizer) -> list[bytes]:
    """The key of the state after each section.

    A section's text and the tokenizer settle its tokens, so a long history is only hashed.
    There are no keys if a token may span two sections.
    """
    if not tokenizer.parts_at_turns:
        return []
    running = sha256(tokenizer.fingerprint.encode())
    keys = []
    for section in prompt.sections:
        running.update(utf8(section) + b"\xff")  # a byte that UTF-8 never holds
        keys.append(_CHAT_KEY + running.digest())
    return keys


def plan_chat(prompt: ChatPrompt, tokenizer: Tokenizer, origin: Origin) -> PromptPlan:
    if not tokenizer.parts_at_turns:
        text = "".join([*prompt.sections, prompt.ending])
        return plan_tokens(tokenizer.encode_prompt(text), origin)
    keys = chat_keys(prompt, tokenizer)
    done, entry = len(keys), None
    while done and (entry := origin.get(keys[done - 1])) is None:
        done -= 1
    segments = []
    tokens: list[int] = []
    for index in range(done, len(keys)):
        tokens += tokenizer.encode_part(prompt.sections[index], first=index == 0, last=False)
        if index >= len(keys) - _KEPT_TURNS:
            segments.append((tokens, keys[index]))
            tokens = []
    ending = tokenizer.encode_part(prompt.ending, first=not keys, last=True)
    return PromptPlan(origin, entry or Entry(origin.state, 0), segments, ending)


def plan_tokens(tokens: list[int], origin: Origin) -> PromptPlan:
    """These keys are the ids themselves, since a longer text need not extend a shorter one's."""
    last = len(tokens) - 1
    key = _TOKENS_KEY + pack_tokens(tokens)
    ids = np.frombuffer(key, np.uint32, last, len(_TOKENS_KEY))
    cached = shared = 0
    for other in origin.cached():
        if other.startswith(key[: len(_TOKENS_KEY) + 4]):
            other_ids = np.frombuffer(other, np.uint32, offset=len(_TOKENS_KEY))
            common = min(last, len(other_ids))
            differs = ids[:common] != other_ids[:common]
            common = int(differs.argmax()) if differs.any() else common
            shared = max(shared, common)
            cached = max(cached, common if common == len(other_ids) else 0)

    def key_at(count: int) -> bytes:
        return key[: len(_TOKENS_KEY) + 4 * count]

    # The next prompt is likely to part from this one where an earlier one did, or near its end.
    near_end = (last // _GUESS_MARGIN - 1) * _GUESS_MARGIN
    segments = []
    position = cached
    for stop in sorted({shared, near_end, last}):
        if stop - position >= (1 if stop == last else _MIN_GAIN):
            segments.append((tokens[position:stop], key_at(stop)))
            position = stop
    start = origin.get(key_at(cached)) or Entry(origin.state, 0)
    return PromptPlan(origin, start, segments, tokens[last:], key)


def pack_tokens(tokens: Items[int]) -> bytes:
    return array("I", tokens).tobytes()
