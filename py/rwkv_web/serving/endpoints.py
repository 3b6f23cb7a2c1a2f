"""The `create` methods, with the signatures that help() and editors show.

An argument that is None counts as not given.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rwkv_web.backends.base import Progress
from rwkv_web.errors import OptionError
from rwkv_web.loaded.lora import Lora
from rwkv_web.runtime import State
from rwkv_web.serving.context import RequestContext

Json = Mapping[str, Any]
Answer = Callable[[Json, RequestContext], Awaitable[Any]]
Texts = str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class ChatCompletions:
    """The object behind `engine.chat.completions`."""

    _answer: Answer

    async def create(
        self,
        /,
        *unnamed: object,
        messages: Sequence[Json] | None = None,
        max_tokens: int | None = None,
        stream: bool | None = None,
        tools: Sequence[Json] | None = None,
        tool_choice: Literal["none", "auto", "required"] | Json | None = None,
        parallel_tool_calls: bool | None = None,
        response_format: Json | None = None,
        compact_json: bool | None = None,
        template: Literal["chat", "world", "instruction", "flower"] | None = None,
        thinking: Literal["off", "quick", "full"] | None = None,
        reasoning_effort: str | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        penalty_decay: float | None = None,
        logit_bias: Mapping[Any, float] | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        n: int | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        on_progress: Progress | None = None,
        stream_options: Json | None = None,
        state: State | None = None,
        lora: Lora | None = None,
        model: str | None = None,
        **others: Any,
    ) -> Any:
        """Answer the last of `messages`, as OpenAI's chat completions do.

        The text is `reply.choices[0].message.content`. With `stream=True` the result is an async
        iterator of chunks. Their fields are keys as well as attributes. `others` takes the rest of
        OpenAI's options, and other servers' spellings. An unknown one raises OptionError.
        """
        return await self._answer(_request(locals()), RequestContext())


@dataclass(frozen=True)
class Completions:
    """The object behind `engine.completions`."""

    _answer: Answer

    async def create(
        self,
        /,
        *unnamed: object,
        prompt: Texts | None = None,
        max_tokens: int | None = None,
        stream: bool | None = None,
        echo: bool | None = None,
        response_format: Json | None = None,
        compact_json: bool | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        penalty_decay: float | None = None,
        logit_bias: Mapping[Any, float] | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        n: int | None = None,
        logprobs: int | None = None,
        stream_options: Json | None = None,
        state: State | None = None,
        lora: Lora | None = None,
        model: str | None = None,
        **others: Any,
    ) -> Any:
        """Continue `prompt`: a text, token ids, or a list of either.

        The text is `reply.choices[0].text`. With `stream=True` the result is an async iterator
        of chunks. `echo=True, logprobs=0, max_tokens=0` scores the prompt and writes nothing.
        """
        return await self._answer(_request(locals()), RequestContext())


@dataclass(frozen=True)
class Embeddings:
    """The object behind `engine.embeddings`."""

    _answer: Answer

    async def create(
        self,
        /,
        *unnamed: object,
        input: Texts | None = None,
        encoding_format: Literal["float", "base64"] | None = None,
        dimensions: int | None = None,
        lora: Lora | None = None,
        model: str | None = None,
        **others: Any,
    ) -> Any:
        """A vector of length 1 for each text of `input`, as `reply.data[i].embedding`."""
        return await self._answer(_request(locals()), RequestContext())


@dataclass(frozen=True)
class Chat:
    """The object behind `engine.chat`."""

    completions: ChatCompletions


def _request(arguments: dict[str, Any]) -> dict[str, Any]:
    """The request that a `create` method was called with, from its local variables."""
    request = dict(arguments)
    del request["self"]
    if request.pop("unnamed"):
        raise OptionError("Give the request as keyword arguments, as in create(**request).")
    others: dict[str, Any] = request.pop("others")
    return request | others
