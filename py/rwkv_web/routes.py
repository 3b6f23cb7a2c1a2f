"""OpenAI's HTTP routes, with no transport. `engine.fetch` and `rwkv-web serve --api` carry them."""

import json
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rwkv_web.engine import Engine
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.runtime import State
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import OptionReader

MAX_BODY_BYTES = 16 << 20  # the longest text that a request may hold, with every character escaped

# No text has the id that ends one, but a client can only ask for an id by a spelling.
END_OF_TEXT = "<|endoftext|>"

_UNAVAILABLE = ("no-model", "disposed", "device-lost", "out-of-memory")

Json = dict[str, Any]


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: str | AsyncGenerator[str]  # whole, or as server-sent events
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


class HttpError(RwkvError):
    def __init__(self, status: int, code: str, message: str, **headers: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


def error_reply(failure: Exception) -> HttpReply:
    """In OpenAI's shape. `code` is that of the `RwkvError`."""
    status, code, message, headers = 500, "internal", str(failure), {}
    if isinstance(failure, HttpError):
        status, code, headers = failure.status, failure.code, failure.headers
    elif isinstance(failure, RwkvError):
        code = failure.code
        status = 400 if isinstance(failure, OptionError) else 503 if code in _UNAVAILABLE else 500
    else:
        logging.getLogger("rwkv_web").error("A request failed.", exc_info=failure)
        message = f"rwkv-web failed unexpectedly ({type(failure).__name__}). Its log has the rest."
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "param": None, "code": code}
    return HttpReply(
        status, json.dumps({"error": error}), {"content-type": "application/json", **headers}
    )


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = (
            f"The request is over the limit of {MAX_BODY_BYTES >> 20} MiB. Send less at a time."
        )
        raise HttpError(413, "request_too_large", message)


class Routes:
    """Each of `states` is a model of that name, beside the engine's own."""

    def __init__(self, engine: Engine, states: Mapping[str, State] | None = None) -> None:
        self._engine, self._name = engine, engine.info.name
        self._models: dict[str, State | None] = {self._name: None, **(states or {})}
        self._created = int(time.time())
        self._posts: dict[str, Callable[[Json], Awaitable[Any]]] = {
            "chat/completions": partial(self._generate, engine.chat.completions.create),
            "completions": partial(self._generate, engine.completions.create),
            "embeddings": self._embed,
            # vLLM's, from which lm-evaluation-harness learns the vocabulary.
            "tokenize": self._tokenize,
            "detokenize": self._detokenize,
        }

    async def answer(self, method: str, path: str, body: bytes) -> HttpReply:
        """Never fails. Cancelling it, or closing a reply's events, stops the model."""
        try:
            result = await self._route(method, path, body)
            if isinstance(result, AsyncGenerator):
                headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
                return HttpReply(200, _events(result), headers)
            return HttpReply(200, json.dumps(result, allow_nan=False))
        except Exception as failure:
            return error_reply(failure)

    async def _route(self, method: str, path: str, body: bytes) -> Any:
        route, name = path.split("/v1/", 1)[-1].strip("/"), None
        if route.startswith("models/"):
            route, name = route.split("/", 1)
        if route not in (*self._posts, "models", "tokenizer_info"):
            raise HttpError(
                404,
                "unknown_url",
                f"There is nothing at {path[:200]}. The routes are /v1/chat/completions, "
                "/v1/completions, /v1/embeddings and /v1/models.",
            )
        if method != (allowed := "POST" if route in self._posts else "GET"):
            raise HttpError(
                405, "method_not_allowed", f"This route takes {allowed}.", allow=allowed
            )
        if route in self._posts:
            return await self._posts[route](_parse(body))
        if route == "tokenizer_info":
            return {"eos_token": None if await self._engine.end_token() is None else END_OF_TEXT}
        if name is None:
            return {"object": "list", "data": list(map(self._describe, self._models))}
        if name not in self._models:
            raise self._unknown(name)
        return self._describe(name)

    def _describe(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "rwkv-web"}

    def _choose(self, request: Json) -> str:
        """A lone model answers to any name. Among several, a slip must not choose one."""
        name = OptionReader({"model": request.pop("model", None)}).text("model", self._name)
        if name not in self._models and len(self._models) > 1:
            raise self._unknown(name)
        return name if name in self._models else self._name

    def _unknown(self, name: str) -> HttpError:
        message = f"There is no model {name!r:.80}. Choose among {', '.join(self._models)}."
        return HttpError(404, "model_not_found", message)

    async def _generate(self, create: Callable[..., Awaitable[Any]], request: Json) -> Any:
        name = self._choose(request)
        if request.pop("state", None) is not None:
            raise OptionError("A state cannot be sent in a request. Name a model that has one.")
        reply = await create(**request, state=self._models[name])
        return _named(reply, name) if isinstance(reply, AsyncGenerator) else reply | {"model": name}

    async def _embed(self, request: Json) -> Any:
        if self._models[self._choose(request)] is not None:
            raise OptionError(f"A tuned state gives no embeddings. Use the model {self._name}.")
        return await self._engine.embeddings.create(**request)

    async def _tokenize(self, request: Json) -> Json:
        self._choose(request)
        options = OptionReader(request)
        text = options.text("prompt")
        options.flag("add_special_tokens")  # none is ever added
        options.finish()
        end = await self._engine.end_token() if text == END_OF_TEXT else None
        tokens = await self._engine.tokenize(text) if end is None else [end]
        return {"tokens": tokens, "count": len(tokens)}

    async def _detokenize(self, request: Json) -> Json:
        self._choose(request)
        options = OptionReader(request)
        tokens = options.take("tokens")
        options.finish()
        text = await self._engine.detokenize(tokens)
        return {"prompt": END_OF_TEXT if tokens == [await self._engine.end_token()] else text}


def _parse(body: bytes) -> Json:
    check_body_size(len(body))
    try:
        request = parse_json(body)
    except ValueError as error:
        raise OptionError(f"The request is not valid JSON: {error}.") from None
    if not isinstance(request, dict):
        raise OptionError("The request must be a JSON object.")
    return request


async def _named(chunks: AsyncGenerator[Json], name: str) -> AsyncGenerator[Json]:
    async with aclosing(chunks):
        async for chunk in chunks:
            yield chunk | {"model": name}


async def _events(chunks: AsyncGenerator[Json]) -> AsyncGenerator[str]:
    """The status has been sent by now, so a failure is an event of its own."""
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield f"data: {json.dumps(chunk, allow_nan=False)}\n\n"
    except Exception as failure:
        yield f"data: {error_reply(failure).body}\n\n"
    else:
        yield "data: [DONE]\n\n"
