"""The models that the routes serve: how a name finds one, and all that a route gets with it."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from rwkv_web.engine import Engine
from rwkv_web.errors import OptionError
from rwkv_web.loaded.lora import Lora
from rwkv_web.routes.http import HttpError, Json
from rwkv_web.runtime import State
from rwkv_web.serving import RequestContext

_ENDING = re.compile(r"\.[a-z]+$")  # ".pth", but not the ".4b" of "rwkv7-0.4b"


@dataclass(frozen=True)
class ServedModel:
    """What a request's `model` chooses: a loaded base model, and what is applied on top of it."""

    name: str
    engine: Engine
    context: RequestContext  # the name for replies, the defaults and the system prompt
    state: State | None = None  # None is the engine's own
    lora: Lora | None = None
    base_name: str | None = None  # of the model that it adapts, unless it is that model itself

    def applied_to(self, request: Json) -> Json:
        """The request for the engine's service, with this model's own options in it."""
        if request.get("state") is not None:
            message = "A state cannot be sent in a request. Name a model that has one."
            raise OptionError(message, option="state")
        # An empty list is llama-server's way to ask for no adapter of its own.
        if request.get("lora") not in (None, []):
            message = "A LoRA cannot be sent in a request. Name a model that has one."
            raise OptionError(message, option="lora")
        return request | {"state": self.state, "lora": self.lora}


class ModelDirectory(Protocol):
    """The models of a server, by name."""

    @property
    def names(self) -> Mapping[str, str]:
        """Each name that a request may give, with that of the model which it stands for.

        The first answers the requests that name no model.
        """

    def is_loaded(self, name: str) -> bool: ...

    def use(self, name: str) -> AbstractAsyncContextManager[ServedModel]:
        """The model, which is loaded if need be, and stays so until the block ends."""


class LoneModel:
    """The `ModelDirectory` of one engine that is loaded already."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        name = engine.loaded.name
        self.names = {name: name}

    def is_loaded(self, name: str) -> bool:
        return True

    @asynccontextmanager
    async def use(self, name: str) -> AsyncIterator[ServedModel]:
        yield ServedModel(name, self._engine, RequestContext(ignore_unknown=True, model_name=name))


def listed_names(directory: ModelDirectory) -> list[str]:
    """Each model's own name."""
    return list(dict.fromkeys(directory.names.values()))


def find_model(directory: ModelDirectory, asked: str) -> str:
    """The name of the model that a request means. A lone model answers to any.

    Letter case and a file's ending do not matter, as long as only one model is left.
    """
    listed = listed_names(directory)
    if asked in directory.names:
        return directory.names[asked]
    if not asked or len(listed) == 1:
        return listed[0]
    matching = {model for name, model in directory.names.items() if _is_same_name(name, asked)}
    if len(matching) == 1:
        return matching.pop()
    message = f"There is no model {asked!r:.80}. Choose among {', '.join(listed)}."
    raise HttpError(404, "model_not_found", message, option="model")


def _is_same_name(first: str, second: str) -> bool:
    first, second = first.lower(), second.lower()
    return first in (second, _ENDING.sub("", second)) or _ENDING.sub("", first) == second
