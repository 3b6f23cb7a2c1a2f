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
_TOKENS_PER_PART = 1024  # read at once if nobody wants reports; a multiple of every step's size
# A stopped reading loses at most this share of its work, and at most this many tokens.
_CHECKPOINT_SHARE = 1 / 8
_MAX_TOKENS_PER_CHECKPOINT = 4096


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
    resumed: int = 0  # the tokens of `start` that come from a stopped reading of this prompt

    @property
    def segment_tokens(self) -> int:
        return sum(len(segment.tokens) for segment in self.segments)

    @property
    def length(self) -> int:
        return self.start.tokens + self.segment_tokens + len(self.ending)

    async def read_segments(self, sequence: Sequence, progress: Progress | None) -> "PromptPlan":
        """Read up to the ending. Returns the plan for another sequence that starts from there."""
        if self.resumed + self.segment_tokens <= _TOKENS_PER_REPORT:
            progress = None
        entry = self.start
        for segment in self.segments:
            entry = await self._read_segment(sequence, segment, entry.tokens, progress)
        return replace(self, start=entry, segments=[])

    async def _read_segment(
        self, sequence: Sequence, segment: Segment, position: int, progress: Progress | None
    ) -> Entry:
        """Read a segment in parts, and cache the state after it.

        Checkpoints on the way let the next request go on from there, if this one is stopped.
        """
        part_size = _TOKENS_PER_PART if progress is None else _TOKENS_PER_REPORT
        end = position + len(segment.tokens)
        saved = position
        for first in range(0, len(segment.tokens), part_size):
            part = segment.tokens[first : first + part_size]
            await sequence.read(part)
            position += len(part)
            done = self.resumed + position - self.start.tokens
            interval = min(done * _CHECKPOINT_SHARE, _MAX_TOKENS_PER_CHECKPOINT)
            if position < end and position - saved >= interval:
                self.scope.put_checkpoint(segment.key, Entry(await sequence.state(), position))
                saved = position
            if progress is not None:
                progress("prompt", done, self.resumed + self.segment_tokens)
        entry = Entry(await sequence.state(), end)
        self.scope.discard_checkpoint(segment.key)
        self.scope.put(segment.key, entry)
        return entry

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
    return _resume(plan, keys[cached_sections:])


def _resume(plan: PromptPlan, keys: list[bytes]) -> PromptPlan:
    """The plan from the furthest checkpoint on the way to one of `keys`, if that saves reading."""
    checkpoints = [entry for entry in map(plan.scope.checkpoint, keys) if entry is not None]
    start = max([plan.start, *checkpoints], key=lambda entry: entry.tokens)
    segments = []
    position = plan.start.tokens
    for tokens, key in plan.segments:
        unread = tokens[max(start.tokens - position, 0) :]
        if unread:
            segments.append(Segment(unread, key))
        position += len(tokens)
    return replace(plan, start=start, segments=segments, resumed=start.tokens - plan.start.tokens)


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
    plan = PromptPlan(scope, start, segments, tokens[last:], key)
    return _resume(plan, [segment.key for segment in segments])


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
