"""The Python face of `create`: its signature, and replies that answer to attributes."""

import copy
import inspect
import json
import pickle

import pytest

from tests.serving.fakes import serve, user


async def test_a_reply_is_a_dictionary_with_attributes():
    reply = await serve("Hi").chat.completions.create(messages=[user("Hi")])
    message = reply.choices[0].message
    assert (message.content, message.tool_calls) == (message["content"], None) == ("Hi", None)
    with pytest.raises(AttributeError, match=r"no contents\. It has role, content"):
        _ = message.contents
    copies = [json.loads(reply.to_json()), copy.deepcopy(reply), pickle.loads(pickle.dumps(reply))]
    assert copies == [reply] * 3
    assert type(reply.model_dump()["choices"][0]) is dict
    assert "logprobs" not in reply.model_dump(exclude_none=True)["choices"][0]


async def test_a_stream_closes_as_openais_does():
    create = serve("a" * 50).completions.create
    closed = await create(prompt="Hi", stream=True)
    assert (await anext(closed)).choices[0].text == "a"
    await closed.close()
    async with await create(prompt="Hi", stream=True) as left:
        await anext(left)
    assert [chunk for stream in (closed, left) async for chunk in stream] == []


async def test_options_that_change_nothing_are_accepted():
    idle = {"store": False, "metadata": {"a": "b"}, "service_tier": "auto", "modalities": ["text"]}
    idle |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": False, "audio": None}
    messages = [user("Hi") | {"name": "Ada"}]
    reply = await serve("Hi").chat.completions.create(messages=messages, **idle)
    assert reply.choices[0].message.content == "Hi"


async def test_each_option_in_a_signature_is_read():
    service = serve()
    for create, least in [
        (service.chat.completions.create, {"messages": [user("Hi")]}),
        (service.completions.create, {"prompt": "Hi"}),
    ]:
        assert inspect.getdoc(create)
        names = inspect.signature(create).parameters.keys() - {"unnamed", "others", "state"}
        for name in names:
            with pytest.raises(ValueError, match=name) as refusal:
                await create(**least | {"stream": True, name: 1j})
            assert "not supported" not in str(refusal.value)
