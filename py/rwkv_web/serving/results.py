"""Replies as Python sees them: dictionaries that also answer to attributes, as OpenAI's do."""

import json
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, Self

# OpenAI's objects have these, as None, where its JSON leaves them out.
_OPTIONAL = {
    *("role", "content", "reasoning_content", "refusal", "tool_calls", "function_call", "audio"),
    *("annotations", "id", "type", "name", "usage", "warnings", "system_fingerprint"),
}


class ReplyObject(dict[str, Any]):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in self or name in _OPTIONAL:
            return self.get(name)
        raise AttributeError(f"This part of the reply has no {name}. It has {', '.join(self)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def model_dump(self, *, exclude_none: bool = False) -> dict[str, Any]:
        """A copy in plain dictionaries and lists."""

        def kept(fields: dict[str, Any]) -> dict[str, Any]:
            return {k: v for k, v in fields.items() if v is not None or not exclude_none}

        plain: dict[str, Any] = json.loads(json.dumps(self), object_hook=kept)
        return plain

    def model_dump_json(self, *, indent: int | None = None, exclude_none: bool = False) -> str:
        return json.dumps(self.model_dump(exclude_none=exclude_none), indent=indent)

    to_dict = model_dump
    to_json = model_dump_json


class ReplyStream(AsyncGenerator[Any, None]):
    """An async generator of chunks that also has OpenAI's `close` and `async with`."""

    def __init__(self, chunks: AsyncGenerator[Any, None]) -> None:
        self._chunks = chunks

    def __anext__(self) -> Coroutine[Any, Any, Any]:
        return self._chunks.__anext__()

    def asend(self, value: None) -> Coroutine[Any, Any, Any]:
        return self._chunks.asend(value)

    def athrow(self, *error: Any) -> Coroutine[Any, Any, Any]:
        return self._chunks.athrow(*error)

    def aclose(self) -> Coroutine[Any, Any, None]:
        return self._chunks.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def with_attributes(value: Any) -> Any:
    if type(value) is dict:
        return ReplyObject({key: with_attributes(item) for key, item in value.items()})
    if type(value) is list and value and isinstance(value[-1], dict):
        return [with_attributes(item) for item in value]
    return value
