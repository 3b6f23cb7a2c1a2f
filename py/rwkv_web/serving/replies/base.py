"""What the replies of chats and of completions have in common."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from rwkv_web.serving.generation import Delta, Generation, TokenLogprob
from rwkv_web.serving.generation.deltas import join
from rwkv_web.serving.journal import journaled
from rwkv_web.serving.replies.objects import ReplyStream, with_attributes
from rwkv_web.serving.requests.limits import check_held_logprobs

Json = dict[str, Any]

_TOKENS_PER_PART = (
    64  # of a whole reply. A part for each would take a hundred times the text's size.
)


def new_id(prefix: str) -> str:
    return prefix + journaled(lambda: os.urandom(12).hex())


def timestamp() -> int:
    """The time in whole seconds, for a reply."""
    return journaled(lambda: int(time.time()))


class Reply(ABC):
    """The reply to one request. A whole reply is its own stream, joined, so the two cannot differ.

    A choice's "body" is the part that carries its text: `delta` in a chat, `text` in a completion.
    """

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, generation: Generation, model_name: str, warnings: list[str]) -> None:
        self._generation = generation
        self._options = generation.options
        self._warnings = {"warnings": warnings} if warnings else {}
        self._header = {
            "id": new_id(self.id_prefix),
            "created": timestamp(),
            "model": model_name,
        }

    async def result(self) -> Any:
        """A stream of chunks if the request asks for one, or else the whole reply."""
        if self._options.stream:
            return ReplyStream(self._chunks())
        return with_attributes(await self._whole())

    @abstractmethod
    def _body(self, delta: Delta) -> Json | None:
        """The body for this delta, or None if it has nothing to show."""

    @abstractmethod
    def _empty_body(self) -> Json:
        """The body of a chunk that carries no text."""

    @abstractmethod
    def _join_bodies(self, choices: list[Json]) -> Json:
        """The body of a whole choice, from that choice in each chunk."""

    def _finish_reason(self, delta: Delta) -> str | None:
        return delta.finish_reason

    def _logprobs(self, delta: Delta) -> Json:
        return {"content": [self._describe_logprob(each) for each in delta.logprobs]}

    async def _chunks(self) -> AsyncGenerator[Json]:
        header = {**self._header, "object": self.chunk_object}
        if self._options.stream_usage:
            header["usage"] = None
        warnings = self._warnings  # go in the first chunk alone
        async with aclosing(self._generation.deltas()) as deltas:
            async for delta in deltas:
                for choice in self._chunk_choices(delta):
                    yield with_attributes({**header, "choices": [choice], **warnings})
                    warnings = {}
        if self._options.stream_usage:
            usage = self._generation.usage.report()
            yield with_attributes({**header, "choices": [], "usage": usage})

    async def _whole(self) -> Json:
        parts_of_choices: list[list[Json]] = [[] for _ in range(self._generation.choice_count)]
        values_per_token = 1 + (self._options.top_logprobs or 0)
        logprob_count = 0
        async with aclosing(self._joined_deltas()) as deltas:
            async for delta in deltas:
                logprob_count += len(delta.logprobs) * values_per_token
                check_held_logprobs(logprob_count, "Stream the reply.")
                parts_of_choices[delta.choice] += with_attributes(self._chunk_choices(delta))
        choices = [
            {
                "index": index,
                **self._join_bodies(parts),
                "logprobs": _join_logprobs(parts),
                "finish_reason": parts[-1]["finish_reason"],
            }
            for index, parts in enumerate(parts_of_choices)
        ]
        return {
            **self._header,
            "object": self.whole_object,
            "choices": choices,
            "usage": self._generation.usage.report(),
            **self._warnings,
        }

    async def _joined_deltas(self) -> AsyncGenerator[Delta]:
        """The generation's deltas, joined into longer ones. Each choice's last stays apart."""
        unjoined: defaultdict[int, list[Delta]] = defaultdict(list)
        async with aclosing(self._generation.deltas()) as deltas:
            async for delta in deltas:
                held = unjoined[delta.choice]
                if not delta.finish_reason:
                    held.append(delta)
                is_full = max(len(held), len(delta.logprobs)) >= _TOKENS_PER_PART
                if held and (is_full or delta.finish_reason):
                    yield join(unjoined.pop(delta.choice))
                if delta.finish_reason:
                    yield delta

    def _chunk_choices(self, delta: Delta) -> list[Json]:
        """A delta as the choices of up to two chunks. A finish reason comes alone, as OpenAI's."""
        index = delta.choice
        body = self._body(delta)
        logprobs = None if self._options.top_logprobs is None else self._logprobs(delta)
        choices = []
        if body is not None:
            choices.append(_choice(index, body, logprobs))
            logprobs = None
        if delta.finish_reason:
            choices.append(_choice(index, self._empty_body(), logprobs, self._finish_reason(delta)))
        elif body is None and delta.logprobs:
            choices.append(_choice(index, self._empty_body(), logprobs))
        return choices

    def _describe_logprob(self, entry: TokenLogprob) -> Json:
        alternatives = [self._describe_token(*each) for each in entry.alternatives]
        return {**self._describe_token(entry.token, entry.logprob), "top_logprobs": alternatives}

    def _describe_token(self, token: int, logprob: float) -> Json:
        token_bytes = self._generation.tokenizer.token_bytes
        data = token_bytes[token] if token < len(token_bytes) else b""  # padding has no text
        return {
            "token": data.decode(errors="backslashreplace"),
            "logprob": None if math.isnan(logprob) else logprob,
            "bytes": list(data),
        }


def _choice(index: int, body: Json, logprobs: Json | None, reason: str | None = None) -> Json:
    return {"index": index, **body, "logprobs": logprobs, "finish_reason": reason}


def _join_logprobs(choices: list[Json]) -> Json | None:
    """One object of lists, from such an object in each chunk."""
    joined: Json = {}
    for choice in choices:
        for key, entries in (choice["logprobs"] or {}).items():
            joined.setdefault(key, []).extend(entries)
    return joined or None
