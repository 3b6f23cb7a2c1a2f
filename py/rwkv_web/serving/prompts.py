"""Plans for reading a prompt: the cached state to start from, and the states to cache next."""

from array import array
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rwkv_web.backends.base import Progress
from rwkv_web.cooperative import Pausable
from rwkv_web.runtime import Sequence
from rwkv_web.serving.cache import CacheScope, Entry
from rwkv_web.text.templates import ChatPrompt
from rwkv_web.text.tokenizers import Tokenizer, utf8

# A cache key starts with its kind. A chat's goes on with a hash, and a completion's with its ids.
_CHAT_KEY = b"chat"
_TOKENS_KEY = b"ids:"
_REPLY_KEY = b"reply"  # then the key of a chat, and the ids that were read after it
_BYTES_PER_ID = 4

_CACHED_SECTIONS = 4  # of a history that is read afresh; each costs a copy of the state
_MIN_SAVED_TOKENS = 16  # for a state in the middle of a prompt to be worth its copy
_NEAR_END_TOKENS = 64
_TOKENS_PER_REPORT = 256


class Segment(NamedTuple):
    """Tokens to read, and the cache key of the state after them."""

    tokens: list[int]
    key: bytes


@dataclass(frozen=True)
class PromptPlan:
    """A prompt in three parts: a cached start, segments to read and cache, and its ending."""

    scope: CacheScope
    start: Entry
    segments: list[Segment]
    ending: list[int]  # never empty: a state does not hold the logits that came with it
    key: bytes | None = None  # of the whole prompt, if generated ids may be appended to it
    reply_key: bytes | None = None  # the same for a chat, whose reply's state is only pinned

    @property
    def segment_tokens(self) -> int:
        return sum(len(segment.tokens) for segment in self.segments)

    @property
    def length(self) -> int:
        return self.start.tokens + self.segment_tokens + len(self.ending)

    async def read_segments(self, sequence: Sequence, progress: Progress | None) -> "PromptPlan":
        """Read up to the ending. Returns the plan for another sequence that starts from there."""
        total = self.segment_tokens
        entry = self.start
        for tokens, key in self.segments:
            if progress is None or total <= _TOKENS_PER_REPORT:
                await sequence.read(tokens)
            else:
                done = entry.tokens - self.start.tokens
                await _read_with_progress(sequence, tokens, progress, done, total)
            entry = Entry(await sequence.state(), entry.tokens + len(tokens))
            self.scope.put(key, entry)
        return replace(self, start=entry, segments=[])

    async def cache_reply(self, sequence: Sequence, reply: list[int]) -> None:
        """Cache the state at the end of a reply, for a prompt that goes on from it."""
        read = reply[:-1]  # the sequence has not read the last token
        if self.key is not None and read:
            entry = Entry(await sequence.state(), self.length + len(read))
            self.scope.put(self.key + _pack(read), entry)
        elif self.reply_key is not None:
            entry = Entry(await sequence.state(), self.length + len(read))
            self.scope.pin(self.reply_key + _pack(read), entry)


def chat_keys(prompt: ChatPrompt, tokenizer: Tokenizer) -> list[bytes]:
    """The cache key of the state after each section of a chat.

    A section's text and the tokenizer settle its tokens, so a long history is only hashed.
    There are no keys if a token may span two sections.
    """
    if not tokenizer.splits_at_turns:
        return []
    digest = sha256(tokenizer.fingerprint.encode())
    keys = []
    for section in prompt.sections:
        digest.update(utf8(section) + b"\xff")  # a byte that UTF-8 never holds
        keys.append(_CHAT_KEY + digest.digest())
    return keys


def plan_chat(prompt: ChatPrompt, tokenizer: Tokenizer, scope: CacheScope) -> Pausable[PromptPlan]:
    """The plan for a chat. Only the sections after the last cached one are tokenized."""
    if not tokenizer.splits_at_turns:
        text = "".join([*prompt.sections, prompt.ending])
        whole = yield from tokenizer.encode_pausably(text)
        return (yield from plan_tokens(tokenizer.encode_prompt(whole), scope))

    keys = chat_keys(prompt, tokenizer)
    cached_sections, start = _last_cached_section(keys, scope)
    segments = []
    tokens: list[int] = []
    for index in range(cached_sections, len(keys)):
        tokens += yield from tokenizer.encode_pausably(
            prompt.sections[index], first=index == 0, last=False
        )
        if index >= len(keys) - _CACHED_SECTIONS:
            segments.append(Segment(tokens, keys[index]))
            tokens = []
    ending = yield from tokenizer.encode_pausably(prompt.ending, first=not keys, last=True)
    plan = PromptPlan(scope, start, segments, ending)
    if cached_sections and segments:
        plan = _skip_pinned_reply(plan, keys[cached_sections - 1])
    # A history drops a reply's thought, so only a reply that opens with none is worth a state.
    if scope.pinned is not None and keys and not prompt.written:
        plan = replace(plan, reply_key=_REPLY_KEY + keys[-1] + _pack(ending))
    return plan


def _skip_pinned_reply(plan: PromptPlan, start_key: bytes) -> PromptPlan:
    """The plan from the end of the last reply, if the history has the ids that were written."""
    prefix = _REPLY_KEY + start_key
    first, *others = plan.segments
    for key in plan.scope.pinned_keys():
        if not key.startswith(prefix):
            continue
        written = array("I", key.removeprefix(prefix)).tolist()
        rest = first.tokens[len(written) :]
        entry = plan.scope.get(key) if rest and first.tokens[: len(written)] == written else None
        if entry is not None:
            return replace(plan, start=entry, segments=[Segment(rest, first.key), *others])
    return plan


def plan_tokens(tokens: list[int], scope: CacheScope) -> Pausable[PromptPlan]:
    """The plan for a completion.

    Its keys are ids and not text, since a longer text's ids need not begin with a shorter one's.
    """
    key = _TOKENS_KEY + _pack(tokens)
    last = len(tokens) - 1
    yield  # but not between finding a cached state and taking it, or it could be evicted
    cached, shared = _longest_prefixes(_key_prefix(key, last), scope)

    # The next prompt is likely to diverge from this one where an earlier one did, or near its end.
    near_end = (last // _NEAR_END_TOKENS - 1) * _NEAR_END_TOKENS
    segments = []
    position = cached
    for end in sorted({shared, near_end, last}):
        shortest = 1 if end == last else _MIN_SAVED_TOKENS
        if end - position >= shortest:
            segments.append(Segment(tokens[position:end], _key_prefix(key, end)))
            position = end
    start = scope.get(_key_prefix(key, cached)) or scope.start
    return PromptPlan(scope, start, segments, tokens[last:], key)


async def _read_with_progress(
    sequence: Sequence, tokens: list[int], progress: Progress, done: int, total: int
) -> None:
    for first in range(0, len(tokens), _TOKENS_PER_REPORT):
        part = tokens[first : first + _TOKENS_PER_REPORT]
        await sequence.read(part)
        done += len(part)
        progress("prompt", done, total)


def _last_cached_section(keys: list[bytes], scope: CacheScope) -> tuple[int, Entry]:
    """How many sections need no reading, and the state after them."""
    for count in range(len(keys), 0, -1):
        entry = scope.get(keys[count - 1])
        if entry is not None:
            return count, entry
    return 0, scope.start


def _longest_prefixes(key: bytes, scope: CacheScope) -> tuple[int, int]:
    """The tokens in the longest prefix that has a cached state, and in the longest in any key."""
    ids = _unpack(key)
    first_token = _key_prefix(key, 1)
    cached = 0
    shared = 0
    for other_key in scope.cached_keys():
        if not other_key.startswith(first_token):
            continue
        other_ids = _unpack(other_key)
        common = min(len(ids), len(other_ids))
        differences = np.flatnonzero(ids[:common] != other_ids[:common])
        if len(differences):
            common = int(differences[0])
        shared = max(shared, common)
        if common == len(other_ids):
            cached = max(cached, common)
    return cached, shared


def _key_prefix(key: bytes, tokens: int) -> bytes:
    """The key of a completion's first `tokens` tokens."""
    return key[: len(_TOKENS_KEY) + _BYTES_PER_ID * tokens]


def _pack(tokens: list[int]) -> bytes:
    return array("I", tokens).tobytes()


def _unpack(key: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(key, np.uint32, offset=len(_TOKENS_KEY))
