"""Requests to /v1/responses over a fake model, with every reply checked against OpenAI's types."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from rwkv_web.routes import Routes, ServedModel
from rwkv_web.routes.responses import store_of
from rwkv_web.serving import RequestContext
from tests.serving.fakes import serve

EVENT = TypeAdapter(ResponseStreamEvent)


class Refusal(Exception):
    """An error's reply: its `status`, and the fields of its body."""

    def __init__(self, status, error):
        super().__init__(error["message"])
        self.status, self.param, self.code = status, error["param"], error["code"]


class FakeApi:
    """A directory of one fake model, and a client of its routes. The arguments are `serve`'s."""

    def __init__(self, *arguments, **options):
        self.names = {"fake": "fake"}
        self.service = serve(*arguments, **options)
        self.routes = Routes(self)
        self.store = store_of(self)

    @asynccontextmanager
    async def use(self, name):
        engine = SimpleNamespace(service=self.service, loaded=self.service.loaded)
        yield ServedModel(name, engine, RequestContext(ignore_unknown=True))

    def take_text_read(self):
        """What the model has read since the last call, its own reply included."""
        tokens = self.service.runner.tokens_read
        text = bytes(tokens).decode(errors="replace")
        tokens.clear()
        return text

    async def send(self, method, route, request=None):
        reply = await self.routes.answer(method, f"/v1/{route}", json.dumps(request).encode())
        if reply.status != 200:
            raise Refusal(reply.status, json.loads(reply.body)["error"])
        return reply.body

    async def create(self, **request):
        body = await self.send("POST", "responses", request)
        Response.model_validate_json(body, strict=True)
        return json.loads(body)

    async def stream(self, **request):
        events = []
        async for text in await self.send("POST", "responses", request | {"stream": True}):
            name, data = text.removesuffix("\n\n").split("\n")
            data = data.removeprefix("data: ")
            assert name == f"event: {EVENT.validate_json(data, strict=True).type}"
            events.append(json.loads(data))
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        return events


def text_of(response):
    return response["output"][-1]["content"][0]["text"]


def function(name="f", **fields):
    return {"type": "function", "name": name, **fields}


def call(call_id="a", name="f", arguments="{}", **fields):
    fields |= {"call_id": call_id, "name": name, "arguments": arguments}
    return {"type": "function_call", **fields}


def call_output(call_id="a", output="Rain", **fields):
    return {"type": "function_call_output", "call_id": call_id, "output": output, **fields}


def without_ids(value):
    """The value, less what differs between two runs of one request."""
    if isinstance(value, dict):
        varying = ("id", "call_id", "item_id", "created_at", "completed_at")
        return {key: without_ids(item) for key, item in value.items() if key not in varying}
    if isinstance(value, list):
        return [without_ids(item) for item in value]
    return value
