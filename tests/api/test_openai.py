"""The server, through the `openai` package."""

import asyncio
import datetime
import json
from typing import Literal
from unittest import mock

import numpy as np
import openai
import pydantic
import pytest

import rwkv_web
from rwkv_web.errors import DeviceLostError
from tests.support.adapters import random_state
from tests.support.api import running_api, until
from tests.support.weights import save_pth

# The openai package has deprecated its completions, which we still answer.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

MODEL = "starter.safetensors"
HELLO = [{"role": "user", "content": "My name is Ada."}]
ENDLESS = {"model": MODEL, "prompt": "a", "max_tokens": 1_000_000, "logit_bias": {"97": 100}}


async def test_each_route_gives_what_the_engine_does(api, engine):
    client = api.client
    assert [model.id async for model in client.models.list()] == [MODEL]
    assert (await client.models.retrieve(MODEL)).object == "model"

    reply = await client.chat.completions.create(model="any name", messages=HELLO, seed=1)
    direct = await engine.chat.completions.create(messages=HELLO, seed=1)
    assert "Ada" in (text := reply.choices[0].message.content)
    assert (text, reply.model) == (direct["choices"][0]["message"]["content"], MODEL)

    options = {"model": MODEL, "messages": HELLO, "stream_options": {"include_usage": True}}
    async with client.chat.completions.stream(**options, seed=1) as stream:
        streamed = await stream.get_final_completion()
    assert streamed.choices[0].message.content == text
    assert streamed.usage.total_tokens == reply.usage.total_tokens

    options = {"prompt": ["User: 你好", "User: Hi"], "max_tokens": 9, "seed": 2, "logprobs": 2}
    reply = await client.completions.create(model=MODEL, **options)
    direct = await engine.completions.create(**options)
    assert [c.text for c in reply.choices] == [c["text"] for c in direct["choices"]]

    vectors = await client.embeddings.create(model=MODEL, input=["a", "bc"])  # asks for base64
    direct = await engine.embeddings.create(input=["a", "bc"])
    np.testing.assert_allclose(
        [row.embedding for row in vectors.data], [row["embedding"] for row in direct["data"]], 1e-5
    )


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]
    day: datetime.date


async def test_an_object_and_a_round_of_tools(api):
    completions, request = api.client.chat.completions, {"model": MODEL, "seed": 0}
    reply = await completions.parse(**request, messages=HELLO, response_format=Place)
    assert isinstance(reply.choices[0].message.parsed, Place)

    request["tools"] = [openai.pydantic_function_tool(Place, name="weather")]
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    async with completions.stream(**request, **forced, messages=HELLO) as stream:
        (choice,) = (await stream.get_final_completion()).choices
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert isinstance(call.function.parsed_arguments, Place)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    history = [*HELLO, choice.message, result]
    last = await completions.create(**request, messages=history, tool_choice="none", max_tokens=9)
    assert last.choices[0].message.content


@pytest.mark.parametrize("stream", [False, True])
async def test_a_round_of_the_older_function_calls(api, stream):
    completions = api.client.chat.completions
    function = {"name": "weather", "parameters": Place.model_json_schema()}
    request = {"model": MODEL, "seed": 0, "functions": [function]}
    forced = {**request, "messages": HELLO, "function_call": {"name": "weather"}}
    if stream:
        async with completions.stream(**forced) as events:
            (choice,) = (await events.get_final_completion()).choices
    else:
        (choice,) = (await completions.create(**forced)).choices
    call = choice.message.function_call
    assert (choice.finish_reason, call.name) == ("function_call", "weather")
    assert Place.model_validate_json(call.arguments) and not choice.message.tool_calls
    history = [*HELLO, choice.message, {"role": "function", "name": "weather", "content": "Rain"}]
    last = await completions.create(**request, messages=history, function_call="none", max_tokens=9)
    assert last.choices[0].message.content


async def test_64_clients_share_steps_and_each_gets_the_text_it_would_alone(monkeypatch):
    requests = [
        {"prompt": f"User: {'Hi! ' * (n % 5)}I am {n}", "seed": n, "max_tokens": 8 + n % 9}
        | {"temperature": 2, "logit_bias": {"0": -100}}
        for n in range(64)
    ]
    async with await rwkv_web.load(backend="cpu") as engine:
        alone = [(await engine.completions.create(**one))["choices"][0]["text"] for one in requests]
    assert len(set(alone)) > 48

    engine = await rwkv_web.load(backend="cpu")
    backend = engine.loaded.runner.backend
    step = mock.Mock(wraps=backend.step)
    monkeypatch.setattr(backend, "step", step)
    async with running_api(engine) as api:

        async def ask(number, request):
            stream = number % 2 == 0
            reply = await api.client.completions.create(model=MODEL, stream=stream, **request)
            chunks = [chunk async for chunk in reply] if stream else [reply]
            return "".join(chunk.choices[0].text for chunk in chunks)

        assert await asyncio.gather(*map(ask, range(64), requests)) == alone
    assert max(len(call.args[0].runs) for call in step.call_args_list) == 16


@pytest.mark.parametrize("stream", [False, True])
async def test_a_dropped_client_stops_its_reply(api, engine, stream):
    _, writer = await asyncio.open_connection("127.0.0.1", api.port)
    body = json.dumps(ENDLESS | {"stream": stream})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    runner = engine.loaded.runner
    with mock.patch.object(runner.backend, "step", wraps=runner.backend.step) as step:
        await until(lambda: step.call_count > 5)
    assert runner.open_sequences == 1
    writer.close()
    await until(lambda: not runner.open_sequences and not api.application.active_requests)


async def test_tuned_states_are_models(engine, tmp_path):
    files = [save_pth(random_state(3, 2, 64, seed=n), tmp_path / f"{n}.pth") for n in range(2)]
    states = {"pirate": await engine.load_state(files[0]), "a/b": await engine.load_state(files[1])}
    request = {"prompt": "User:", "max_tokens": 4, "seed": 0, "logprobs": 0}
    async with running_api(engine, states) as api:
        client, scores = api.client, set()
        assert [model.id async for model in client.models.list()] == [MODEL, *states]
        for name, file in zip([MODEL, *states], [None, *files], strict=True):
            assert (await client.models.retrieve(name)).id == name
            reply = await client.completions.create(model=name, **request)
            async with await rwkv_web.load(backend="cpu", state=file) as other:
                expected = (await other.completions.create(**request))["choices"][0]["logprobs"]
            found = reply.choices[0].logprobs.token_logprobs
            assert (reply.model, found) == (name, pytest.approx(expected["token_logprobs"]))
            chunks = await client.completions.create(model=name, stream=True, **request)
            assert {chunk.model async for chunk in chunks} == {name}
            scores.add(found[0])
        assert len(scores) == 3

        with pytest.raises(openai.NotFoundError, match="Choose among") as caught:
            await client.completions.create(model="pirat", **request)
        assert caught.value.code == "model_not_found"
        with pytest.raises(openai.BadRequestError, match="no embeddings"):
            await client.embeddings.create(model="pirate", input="a")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_wrong_option_is_a_400_before_any_event(api, stream):
    with pytest.raises(openai.BadRequestError, match="temperature must be") as caught:
        await api.client.chat.completions.create(
            model=MODEL, messages=HELLO, temperature=-1, stream=stream
        )
    assert (caught.value.type, caught.value.code) == ("invalid_request_error", "option")


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [(DeviceLostError("The GPU is gone."), 503, "GPU is gone"), (KeyError("secret"), 500, "log")],
)
async def test_a_failure_of_the_engine_reaches_the_client(
    api, engine, monkeypatch, failure, status, words
):
    def fail(step):
        raise failure

    monkeypatch.setattr(engine.loaded.runner.backend, "step", fail)
    with pytest.raises(openai.InternalServerError, match=words) as caught:
        await api.client.completions.create(**ENDLESS)
    assert caught.value.status_code == status and "secret" not in str(caught.value)
    chunks = await api.client.completions.create(**ENDLESS, stream=True)
    with pytest.raises(openai.APIError, match=words):
        await anext(chunks)


async def test_a_full_queue_is_a_429_until_a_reply_ends(engine):
    async with running_api(engine, max_requests=2) as api:
        streams = [await api.client.completions.create(**ENDLESS, stream=True) for _ in range(2)]
        with pytest.raises(openai.RateLimitError) as caught:
            await api.client.chat.completions.create(model=MODEL, messages=HELLO)
        assert caught.value.response.headers["retry-after"] == "1"
        await streams[0].close()
        await until(lambda: api.application.active_requests == 1)
        reply = await api.client.chat.completions.create(model=MODEL, messages=HELLO)
        assert "Ada" in reply.choices[0].message.content
