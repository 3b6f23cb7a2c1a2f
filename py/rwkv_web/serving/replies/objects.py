"""Replies as Python sees them: dictionaries whose keys are also attributes, as OpenAI's are."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any, Self

# OpenAI's objects have these attributes, as None, where its JSON leaves them out.
_OPTIONAL_FIELDS = {
    *("role", "content", "reasoning_content", "refusal", "tool_calls", "function_call", "audio"),
    *("annotations", "id", "type", "name", "usage", "warnings", "system_fingerprint"),
}


class ReplyObject(dict[str, Any]):
    """A reply or a part of one, with the methods of the `openai` package's models."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in self or name in _OPTIONAL_FIELDS:
            return self.get(name)
        raise AttributeError(f"This part of the reply has no {name}. It has {', '.join(self)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def model_dump(self, *, exclude_none: bool = False) -> dict[str, Any]:
        """A copy in plain dictionaries and lists."""
        convert = _without_none if exclude_none else dict
        plain: dict[str, Any] = json.loads(json.dumps(self), object_hook=convert)
        return plain

    def model_dump_json(self, *, indent: int | None = None, exclude_none: bool = False) -> str:
        return json.dumps(self.model_dump(exclude_none=exclude_none), indent=indent)

    to_dict = model_dump
    to_json = model_dump_json


class ReplyStream(AsyncIterator[Any]):
    """The chunks of a streamed reply. Closing it, or leaving its `async with`, stops the model."""

    def __init__(self, chunks: AsyncGenerator[Any]) -> None:
        self._chunks = chunks

    def __anext__(self) -> Awaitable[Any]:
        return self._chunks.__anext__()

    async def aclose(self) -> None:
        await self._chunks.aclose()

    close = aclose  # OpenAI's name for it

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def with_attributes(value: Any) -> Any:
    """The value, with each dictionary in it as a `ReplyObject`."""
    if type(value) is dict:
        return ReplyObject({key: with_attributes(item) for key, item in value.items()})
    # Long lists of numbers are left alone. The last item tells, since the first may be None.
    if type(value) is list and value and isinstance(value[-1], dict):
        return [with_attributes(item) for item in value]
    return value


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
