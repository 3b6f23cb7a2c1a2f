"""The table of routes, and the handler of each."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rwkv_web.engine import Engine
from rwkv_web.errors import OptionError
from rwkv_web.routes.foreign_ids import check_token_ids
from rwkv_web.routes.http import HttpError, HttpReply, Json, error_reply, parse_body, success_reply
from rwkv_web.runtime import State
from rwkv_web.serving import RequestContext
from rwkv_web.serving.options import IgnoredOptions, OptionReader

# No text encodes to the id that ends a text, but a client can ask for an id only by a spelling.
END_OF_TEXT = "<|endoftext|>"

_RANDOM_SEED = -1  # for llama-server, vLLM and Ollama


@dataclass(frozen=True)
class ServedModel:
    """What a request's `model` chooses: the state that it starts from."""

    state: State | None = None  # None is the engine's own
    # The `template` and `thinking` that the state was tuned with, if its file says.
    chat_format: Mapping[str, Any] = field(default_factory=dict)


class Routes:
    """OpenAI's routes over one engine.

    Each of `states` is offered as a further model of that name. `defaults` replace every model's
    default options, and `system` is the system prompt of each chat that has none.
    """

    def __init__(
        self,
        engine: Engine,
        states: Mapping[str, ServedModel] | None = None,
        defaults: Mapping[str, Any] | None = None,
        system: str | None = None,
    ) -> None:
        self._engine = engine
        self._base_name = engine.info.name
        self._models = {self._base_name: ServedModel(), **(states or {})}
        self._context = RequestContext(ignore_unknown=True, defaults=defaults or {}, system=system)
        self._created = int(time.time())
        self._post_handlers: dict[str, Callable[[Json], Awaitable[Any]]] = {
            "chat/completions": self._chat,
            "completions": self._complete,
            "embeddings": self._embed,
            # These two and tokenizer_info are vLLM's. lm-evaluation-harness needs them.
            "tokenize": self._tokenize,
            "detokenize": self._detokenize,
        }

    async def answer(self, method: str, path: str, body: bytes) -> HttpReply:
        """The reply to a request, which may be an error's: this never raises one.

        Cancelling the call, or closing the reply's events, stops the model.
        """
        try:
            return success_reply(await self._dispatch(method, path, body))
        except Exception as failure:
            return error_reply(failure)

    async def _dispatch(self, method: str, path: str, body: bytes) -> Any:
        route = path.split("/v1/", 1)[-1].strip("/")
        if route in self._post_handlers:
            _require_method(method, "POST")
            return await self._post_handlers[route](parse_body(body))
        if route == "models":
            _require_method(method, "GET")
            return {"object": "list", "data": [self._describe(name) for name in self._models]}
        if route.startswith("models/"):
            _require_method(method, "GET")
            return self._describe(self._find_model(route.removeprefix("models/")))
        if route == "tokenizer_info":
            _require_method(method, "GET")
            has_end_token = await self._engine.end_token() is not None
            return {"eos_token": END_OF_TEXT if has_end_token else None}
        raise HttpError(
            404,
            "unknown_url",
            f"There is nothing at {path[:200]}. The routes are /v1/chat/completions, "
            "/v1/completions, /v1/embeddings and /v1/models.",
        )

    def _describe(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "rwkv-web"}

    def _find_model(self, name: str) -> str:
        """The model that answers to `name`. A lone model answers to any."""
        if name in self._models:
            return name
        if len(self._models) == 1:
            return self._base_name
        message = f"There is no model {name!r:.80}. Choose among {', '.join(self._models)}."
        raise HttpError(404, "model_not_found", message, option="model")

    def _requested_model(self, request: Json) -> str:
        return self._find_model(OptionReader(request).text("model", self._base_name))

    def _prepare_generation(self, request: Json) -> tuple[Json, RequestContext]:
        """The request with its model's state, and the context in which it is answered."""
        name = self._requested_model(request)
        if request.get("state") is not None:
            message = "A state cannot be sent in a request. Name a model that has one."
            raise OptionError(message, option="state")
        model = self._models[name]
        request = _without_random_seed(request) | {"state": model.state}
        if isinstance(request.get("options"), dict):  # Ollama's
            request["options"] = _without_random_seed(request["options"])
        defaults = {**model.chat_format, **self._context.defaults}
        return request, replace(self._context, model_name=name, defaults=defaults)

    async def _chat(self, request: Json) -> Any:
        request, context = self._prepare_generation(request)
        return await self._engine.service.answer_chat(request, context)

    async def _complete(self, request: Json) -> Any:
        request, context = self._prepare_generation(request)
        if "prompt" in request and request["prompt"] is None:  # OpenAI's way to start a new text
            request["prompt"] = ""
        return await self._engine.service.answer_completion(request, context)

    async def _embed(self, request: Json) -> Any:
        if self._requested_model(request) != self._base_name:
            message = f"A tuned state gives no embeddings. Use the model {self._base_name}."
            raise OptionError(message, option="model")
        warnings = check_token_ids(request, self._engine.loaded)
        reply = await self._engine.service.answer_embedding(request, self._context)
        return _with_warnings(reply, warnings)

    async def _tokenize(self, request: Json) -> Json:
        options, ignored = self._open_request(request)
        text = options.text("prompt")
        options.flag("add_special_tokens")  # none is ever added
        options.finish()
        end_token = await self._engine.end_token()
        if text == END_OF_TEXT and end_token is not None:
            tokens = [end_token]
        else:
            tokens = await self._engine.tokenize(text)
        return _with_warnings({"tokens": tokens, "count": len(tokens)}, ignored.warnings())

    async def _detokenize(self, request: Json) -> Json:
        options, ignored = self._open_request(request)
        tokens = options.take("tokens")
        options.finish()
        text = await self._engine.detokenize(tokens)
        if tokens == [await self._engine.end_token()]:
            text = END_OF_TEXT
        return _with_warnings({"prompt": text}, ignored.warnings())

    def _open_request(self, request: Json) -> tuple[OptionReader, IgnoredOptions]:
        """A reader of a request whose model exists, and the options that it will have ignored."""
        ignored = IgnoredOptions()
        options = OptionReader(request, ignored=ignored)
        self._find_model(options.text("model", self._base_name))
        return options, ignored


def _require_method(method: str, allowed: str) -> None:
    if method != allowed:
        message = f"This route takes {allowed}."
        raise HttpError(405, "method_not_allowed", message, {"allow": allowed})


def _without_random_seed(options: Json) -> Json:
    if options.get("seed") == _RANDOM_SEED:
        return options | {"seed": None}
    return options


def _with_warnings(reply: Json, warnings: list[str]) -> Json:
    if not warnings:
        return reply
    return reply | {"warnings": [*reply.get("warnings", []), *warnings]}
