"""Replies as Python objects: their keys are also attributes, and their streams close."""

import copy
import json
import pickle

import pytest

from tests.serving.fakes import serve, user

pytestmark = pytest.mark.quick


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
