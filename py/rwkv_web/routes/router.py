"""The table of routes, and the handler of each."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import Any

from rwkv_web.engine import Engine
from rwkv_web.errors import OptionError
from rwkv_web.routes.foreign_ids import check_token_ids
from rwkv_web.routes.http import (
    HttpError,
    HttpReply,
    Json,
    error_reply,
    json_reply,
    parse_body,
    success_reply,
)
from rwkv_web.routes.models import LoneModel, ModelDirectory, ServedModel, find_model, listed_names
from rwkv_web.routes.responses import create_response, store_of
from rwkv_web.serving.options import IgnoredOptions, OptionReader

# No text encodes to the id that ends a text, but a client can ask for an id only by a spelling.
END_OF_TEXT = "<|endoftext|>"

_RANDOM_SEED = -1  # for llama-server, vLLM and Ollama

# From a request and the model that it names to a JSON object, or a stream of them.
Handler = Callable[[Json, ServedModel], Awaitable[Any]]


class Routes:
    """OpenAI's routes, over one engine or a directory of models."""

    def __init__(self, models: Engine | ModelDirectory) -> None:
        self._models = LoneModel(models) if isinstance(models, Engine) else models
        self._created = int(time.time())
        self._responses = store_of(models)
        self._post_handlers: dict[str, Handler] = {
            "chat/completions": _chat,
            "completions": _complete,
            "embeddings": _embed,
            "responses": self._respond,
            # These two and tokenizer_info are vLLM's. lm-evaluation-harness needs them.
            "tokenize": _tokenize,
            "detokenize": _detokenize,
        }

    async def answer(self, method: str, path: str, body: bytes) -> HttpReply:
        """The reply to a request, which may be an error's: this never raises one.

        Cancelling the call, or closing the reply's events, stops the model.
        """
        route = path.split("/v1/", 1)[-1].strip("/")
        try:
            if route in self._post_handlers:
                _require_method(method, "POST")
                return await self._answer_with_model(self._post_handlers[route], parse_body(body))
            if route == "tokenizer_info":
                _require_method(method, "GET")
                return await self._answer_with_model(_tokenizer_info, {})
            return json_reply(self._answer_without_model(method, route, path))
        except Exception as failure:
            return error_reply(failure)

    async def _answer_with_model(self, handler: Handler, request: Json) -> HttpReply:
        name = find_model(self._models, OptionReader(request).text("model", ""))
        try:
            reply = await self._run_handler(handler, request, name)
        except Exception as failure:
            reply = error_reply(failure)
        return replace(reply, facts={"model": name} | reply.facts)

    async def _run_handler(self, handler: Handler, request: Json, name: str) -> HttpReply:
        """The handler's reply. Its model stays loaded until that has ended."""
        async with AsyncExitStack() as in_use:
            model = await in_use.enter_async_context(self._models.use(name))
            result = await handler(request, model)
            reply = await model.engine.service.work.run(success_reply(result))
            if isinstance(reply.body, str):
                return reply
            events = _holding(in_use.pop_all(), reply.body)
            await anext(events)
            return replace(reply, body=events)

    def _answer_without_model(self, method: str, route: str, path: str) -> Json:
        names = listed_names(self._models)
        if route == "models":
            _require_method(method, "GET")
            return {"object": "list", "data": [self._describe(name) for name in names]}
        if route.startswith("models/"):
            _require_method(method, "GET")
            return self._describe(find_model(self._models, route.removeprefix("models/")))
        if route.startswith("responses/") and route.count("/") == 1:
            return self._answer_from_store(method, route.removeprefix("responses/"))
        if route == "health":
            _require_method(method, "GET")
            return {"status": "ok", "loaded": list(filter(self._models.is_loaded, names))}
        raise HttpError(
            404,
            "unknown_url",
            f"There is nothing at {path[:200]}. The routes are /v1/chat/completions, "
            "/v1/responses, /v1/completions, /v1/embeddings and /v1/models.",
        )

    async def _respond(self, request: Json, model: ServedModel) -> Any:
        return await create_response(self._responses, _for_generation(request, model), model)

    def _answer_from_store(self, method: str, response_id: str) -> Json:
        _require_method(method, "GET", "DELETE")
        if method == "GET":
            return self._responses.response(response_id)
        self._responses.delete(response_id)
        return {"id": response_id, "object": "response", "deleted": True}

    def _describe(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "rwkv-web"}


async def _holding(held: AsyncExitStack, events: AsyncGenerator[str]) -> AsyncGenerator[str]:
    """An empty event and then `events`, after which `held` is released.

    Take the empty one at once: a generator that was never started does not clean up when closed.
    """
    async with held, aclosing(events):
        yield ""
        async for event in events:
            yield event


async def _chat(request: Json, model: ServedModel) -> Any:
    return await model.engine.service.answer_chat(_for_generation(request, model), model.context)


async def _complete(request: Json, model: ServedModel) -> Any:
    request = _for_generation(request, model)
    if "prompt" in request and request["prompt"] is None:  # OpenAI's way to start a new text
        request["prompt"] = ""
    return await model.engine.service.answer_completion(request, model.context)


async def _embed(request: Json, model: ServedModel) -> Json:
    if model.base_name is not None:
        message = f"{model.name} gives no embeddings. Use its base model, {model.base_name}."
        raise OptionError(message, option="model")
    warnings = check_token_ids(request, model.engine.loaded)
    reply = await model.engine.service.answer_embedding(request, model.context)
    return _with_warnings(reply, warnings)


async def _tokenize(request: Json, model: ServedModel) -> Json:
    options, ignored = _open_request(request)
    text = options.text("prompt")
    options.flag("add_special_tokens")  # none is ever added
    options.finish()
    end_token = await model.engine.end_token()
    if text == END_OF_TEXT and end_token is not None:
        tokens = [end_token]
    else:
        tokens = await model.engine.tokenize(text)
    return _with_warnings({"tokens": tokens, "count": len(tokens)}, ignored.warnings())


async def _detokenize(request: Json, model: ServedModel) -> Json:
    options, ignored = _open_request(request)
    tokens = options.take("tokens")
    options.finish()
    text = await model.engine.detokenize(tokens)
    if tokens == [await model.engine.end_token()]:
        text = END_OF_TEXT
    return _with_warnings({"prompt": text}, ignored.warnings())


async def _tokenizer_info(request: Json, model: ServedModel) -> Json:
    has_end_token = await model.engine.end_token() is not None
    return {"eos_token": END_OF_TEXT if has_end_token else None}


def _for_generation(request: Json, model: ServedModel) -> Json:
    request = model.applied_to(_without_random_seed(request))
    if isinstance(request.get("options"), dict):  # Ollama's
        request["options"] = _without_random_seed(request["options"])
    return request


def _open_request(request: Json) -> tuple[OptionReader, IgnoredOptions]:
    """A reader of a request, and the options that it will have ignored."""
    ignored = IgnoredOptions()
    options = OptionReader(request, ignored=ignored)
    options.take("model")
    return options, ignored


def _require_method(method: str, *allowed: str) -> None:
    if method not in allowed:
        message = f"This route takes {' or '.join(allowed)}."
        raise HttpError(405, "method_not_allowed", message, {"allow": ", ".join(allowed)})


def _without_random_seed(options: Json) -> Json:
    if options.get("seed") == _RANDOM_SEED:
        return options | {"seed": None}
    return options


def _with_warnings(reply: Json, warnings: list[str]) -> Json:
    if not warnings:
        return reply
    return reply | {"warnings": [*reply.get("warnings", []), *warnings]}
