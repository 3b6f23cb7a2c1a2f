"""The values of options that a request leaves out, and when a default penalty is off."""

import json

import numpy as np
import pytest

from rwkv_web.errors import FileError
from rwkv_web.serving import RequestContext
from tests.serving.fakes import function_tool, serve, user

pytestmark = pytest.mark.quick

ANY_LETTERS = {"response_format": {"type": "regex", "regex": "[ab]+"}}


def prefers_a(_tokens):
    """Writes "a" by a margin that the chat preset's presence penalty overturns."""
    logits = np.full(256, -99, np.float32)
    logits[list(b"ab")] = [1.5, 0]
    return logits


@pytest.mark.parametrize(
    ("server", "request_", "expected"),
    [
        ({}, {}, "ab"),  # the preset's top_p leaves one token to draw
        ({}, {"temperature": 0}, "aa"),
        ({}, {"top_p": 0}, "aa"),
        ({}, {"top_k": 1}, "aa"),
        ({}, {"temperature": 0, "frequency_penalty": 0}, "aa"),
        ({}, {"temperature": 0, "presence_penalty": 2}, "ab"),
        ({}, ANY_LETTERS, "aa"),
        ({}, ANY_LETTERS | {"presence_penalty": 2}, "ab"),
        ({}, {"tools": [function_tool("f")]}, "aa"),
        ({"temperature": 0}, {}, "aa"),
        ({"temperature": 0}, {"temperature": 1}, "ab"),
        ({"temperature": 0, "presence_penalty": 2}, {}, "ab"),
        ({"presence_penalty": 2}, {"temperature": 0}, "aa"),
        ({"presence_penalty": 2}, ANY_LETTERS, "aa"),
    ],
)
async def test_default_penalties_are_off_for_greedy_and_constrained_replies(
    server, request_, expected
):
    request = {"messages": [user("Hi")], "max_tokens": 2, **request_}
    reply = await serve(prefers_a).answer_chat(request, RequestContext(defaults=server))
    assert reply.choices[0].message.content == expected


async def test_a_servers_system_prompt_is_for_chats_that_have_none():
    async def prompt_of(*messages):
        service = serve()
        request = {"messages": messages, "max_tokens": 1}
        await service.answer_chat(request, RequestContext(system="Be brief."))
        return bytes(service.runner.tokens_read).decode()

    assert await prompt_of(user("Hi")) == "System: Be brief.\n\nUser: Hi\n\nAssistant:"
    own = {"role": "developer", "content": "Sing."}
    assert await prompt_of(own, user("Hi")) == "System: Sing.\n\nUser: Hi\n\nAssistant:"


async def test_a_model_sets_its_own_defaults():
    assert (serve().defaults["top_p"], serve().defaults["presence_penalty"]) == (0.5, 2)
    stored = {"version": 1, "title": "Tiny", "temperature": 0, "max_tokens": 40}
    service = serve(prefers_a, metadata={"rwkv_web.defaults": json.dumps(stored)})
    assert service.defaults["title"] == "Tiny"
    assert (await service.completions.create(prompt="Hi")).choices[0].text == "a" * 40


@pytest.mark.parametrize("stored", ["{", "[]", '{"version": 2}', '{"version": 1, "top_p": 7}'])
def test_unusable_defaults_are_named(stored):
    with pytest.raises(FileError, match=r"rwkv_web\.defaults"):
        serve(metadata={"rwkv_web.defaults": stored})
