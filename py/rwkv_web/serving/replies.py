"""OpenAI's reply and stream shapes."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from rwkv_web.serving.chats import ChatTurn
from rwkv_web.serving.generation import Delta, Generation, Pick
from rwkv_web.serving.results import ReplyStream, with_attributes
from rwkv_web.text.streaming import ReplySplitter
from rwkv_web.text.tool_calls import CallPart, CallSplitter

Json = dict[str, Any]


class OpenAiReply(ABC):
    """A whole reply is its own stream, joined, so the two cannot differ."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, generation: Generation, model: str, warnings: list[str]) -> None:
        self._generation = generation
        self._warnings = {"warnings": list(warnings)} if warnings else {}
        self._request = generation.request
        identity = f"{self.id_prefix}-{os.urandom(12).hex()}"
        self._head = {"id": identity, "created": int(time.time()), "model": model}

    async def result(self) -> Json | AsyncGenerator[Json]:
        if self._request.stream:
            return ReplyStream(self._chunks())
        whole: Json = with_attributes(await self._whole())
        return whole

    async def _chunks(self) -> AsyncGenerator[Json]:
        head = {**self._head, "object": self.chunk_object}
        no_usage = {"usage": None} if self._request.stream_usage else {}
        first = self._warnings
        async with aclosing(self._generation.deltas()) as deltas:
            async for delta in deltas:
                for choice in self._stream_choices(delta):
                    yield with_attributes({**head, "choices": [choice], **no_usage, **first})
                    first = {}
        if self._request.stream_usage:
            yield with_attributes({**head, "choices": [], "usage": self._generation.usage()})

    async def _whole(self) -> Json:
        parts: list[list[Json]] = [[] for _ in range(self._generation.choices)]
        async with aclosing(self._generation.deltas()) as deltas:
            async for delta in deltas:
                parts[delta.choice] += self._stream_choices(delta)
        choices = [
            {
                "index": index,
                **self._join(chunks),
                "logprobs": _join_logprobs(chunks),
                "finish_reason": chunks[-1]["finish_reason"],
            }
            for index, chunks in enumerate(parts)
        ]
        head = {**self._head, "object": self.whole_object}
        return {**head, "choices": choices, "usage": self._generation.usage(), **self._warnings}

    def _stream_choices(self, delta: Delta) -> list[Json]:
        """Text first; then, as OpenAI sends it, the reason for finishing in a chunk of its own."""
        body = self._body(delta)
        logprobs = None if self._request.top_logprobs is None else self._logprobs(delta)
        choices = []
        if body is not None or (logprobs and delta.picks) or delta.finish_reason:
            choices.append(
                {**(body or self._no_body()), "logprobs": logprobs, "finish_reason": None}
            )
        if delta.finish_reason:
            if body is not None:
                choices.append({**self._no_body(), "logprobs": None})
            choices[-1]["finish_reason"] = self._finish_reason(delta)
        return [{"index": delta.choice, **choice} for choice in choices]

    def _finish_reason(self, delta: Delta) -> str | None:
        return delta.finish_reason

    @abstractmethod
    def _body(self, delta: Delta) -> Json | None:
        """The fields that carry this delta's text, or None if it has nothing to show."""

    @abstractmethod
    def _no_body(self) -> Json: ...

    @abstractmethod
    def _join(self, chunks: list[Json]) -> Json: ...

    def _logprobs(self, delta: Delta) -> Json:
        def entry(pick: Pick) -> Json:
            alternatives = [self._describe(*other) for other in pick.alternatives]
            return {**self._describe(pick.token, pick.logprob), "top_logprobs": alternatives}

        return {"content": [entry(pick) for pick in delta.picks]}

    def _describe(self, token: int, logprob: float) -> Json:
        data = b"".join(self._generation.tokenizer.token_bytes[token : token + 1])  # or padding
        spelling = data.decode(errors="backslashreplace")
        known = None if math.isnan(logprob) else logprob  # nothing predicts a prompt's first token
        return {"token": spelling, "logprob": known, "bytes": list(data)}


class ChatReply(OpenAiReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(
        self, generation: Generation, model: str, warnings: list[str], turn: ChatTurn
    ) -> None:
        super().__init__(generation, model, warnings)
        choices, self._verbatim = range(generation.choices), turn.form.regex is not None
        self._splitters = [ReplySplitter(turn.prompt.written, self._verbatim) for _ in choices]
        self._calls = [CallSplitter() for _ in choices if turn.form.tools]
        self._opened: set[int] = set()

    def _body(self, delta: Delta) -> Json | None:
        splitter = self._splitters[delta.choice]
        # Line ends that were held back for a stop, when the text ended first, are not the reply's.
        trims = delta.finish_reason == "stop" and not self._verbatim
        thought, answer = splitter.push(delta.text.rstrip("\n") if trims else delta.text)
        if delta.finish_reason:
            last_thought, last_answer = splitter.flush()
            thought, answer = thought + last_thought, answer + last_answer
        parts: list[CallPart] = []
        if self._calls:
            answer, parts = self._calls[delta.choice].push(answer)
            answer += self._calls[delta.choice].flush() if delta.finish_reason else ""
        fields: Json = {}
        if delta.choice not in self._opened:
            self._opened.add(delta.choice)
            fields = {"role": "assistant", "content": ""}
        if thought:
            fields["reasoning_content"] = thought
        if answer:
            fields["content"] = answer
        if parts:
            fields["tool_calls"] = list(map(_call_delta, parts))
        return {"delta": fields} if fields else None

    def _finish_reason(self, delta: Delta) -> str | None:
        has_called = bool(self._calls and self._calls[delta.choice].count)
        return "tool_calls" if has_called and delta.finish_reason == "stop" else delta.finish_reason

    def _no_body(self) -> Json:
        return {"delta": {}}

    def _join(self, chunks: list[Json]) -> Json:
        def joined(key: str) -> str:
            return "".join(chunk["delta"].get(key, "") for chunk in chunks)

        message: Json = {"role": "assistant", "content": joined("content")}
        if thought := joined("reasoning_content"):
            message["reasoning_content"] = thought
        calls: list[Json] = []
        for part in (part for chunk in chunks for part in chunk["delta"].get("tool_calls", ())):
            if "id" in part:
                calls.append({key: part[key] for key in ("id", "type", "function")})
            else:
                calls[-1]["function"]["arguments"] += part["function"]["arguments"]
        return {"message": message | ({"content": None, "tool_calls": calls} if calls else {})}


class CompletionReply(OpenAiReply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _body(self, delta: Delta) -> Json | None:
        return {"text": delta.text} if delta.text else None

    def _no_body(self) -> Json:
        return {"text": ""}

    def _join(self, chunks: list[Json]) -> Json:
        return {"text": "".join(chunk["text"] for chunk in chunks)}


class CountedLogprobsReply(CompletionReply):
    """`logprobs: N` asks for OpenAI's older shape: parallel lists, with offsets into the text."""

    def __init__(self, generation: Generation, model: str, warnings: list[str]) -> None:
        super().__init__(generation, model, warnings)
        self._offsets = [0] * generation.choices

    def _logprobs(self, delta: Delta) -> Json:
        entries = super()._logprobs(delta)["content"]
        offsets = []
        for entry in entries:
            offsets.append(self._offsets[delta.choice])
            self._offsets[delta.choice] += sum(byte & 0xC0 != 0x80 for byte in entry["bytes"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {other["token"]: other["logprob"] for other in entry["top_logprobs"]}
                if entry["logprob"] is not None
                else None
                for entry in entries
            ],
            "text_offset": offsets,
        }


def _call_delta(part: CallPart) -> Json:
    function = {"arguments": part.arguments}
    if part.name is None:
        return {"index": part.number, "function": function}
    identity = {"id": f"call_{os.urandom(12).hex()}", "type": "function"}
    return {"index": part.number, **identity, "function": {"name": part.name, **function}}


def _join_logprobs(chunks: list[Json]) -> Json | None:
    parts = [chunk["logprobs"] for chunk in chunks if chunk["logprobs"]]
    if not parts:
        return None
    return {key: [item for part in parts for item in part[key]] for key in parts[0]}
