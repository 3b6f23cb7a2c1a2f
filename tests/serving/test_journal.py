"""A stream that is cut off at any chunk, and that a second engine goes on with from its journal."""

import json
from contextlib import aclosing

import pytest

import rwkv_web
from rwkv_web.errors import RwkvError
from rwkv_web.routes import Routes
from rwkv_web.serving.journal import Journal, current_journal, undelivered
from rwkv_web.text.tokenizers import world_tokenizer
from tests.serving.fakes import function_tool, noise, serve, user

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "tags": {"type": "array", "items": {"enum": [1, 2]}},
    },
    "required": ["name", "tags"],
}
LETTERS = {str(byte): 8 for byte in b"abc"}
CHAT = {"messages": [user("Hi")], "thinking": "off", "temperature": 1, "top_p": 0.9, "seed": 3}
REQUESTS = {
    "penalties": CHAT | {"max_tokens": 24, "presence_penalty": 1, "frequency_penalty": 0.5},
    "choices": CHAT | {"max_tokens": 8, "n": 3, "logit_bias": LETTERS, "stop": "aa"},
    "held-back text": CHAT
    | {"max_tokens": 20, "logit_bias": LETTERS, "stop": "abcabc", "logprobs": True},
    "schema": CHAT
    | {"max_tokens": 30, "response_format": {"type": "json_object", "schema": SCHEMA}},
    "tools": CHAT
    | {
        "max_tokens": 90,
        "tools": [function_tool("f", parameters=SCHEMA)],
        "tool_choice": "required",
    },
    "prompts": {"prompt": ["One", "Two"], "echo": True, "max_tokens": 6, "n": 2, "seed": 3},
}


async def read(open_stream, earlier=()):
    """The chunks that follow the `earlier` ones, each with its entries of the journal."""
    journal = Journal(entries for _, entries in earlier)
    token = current_journal.set(journal)
    try:
        async with aclosing(await open_stream()) as chunks:
            return [each async for each in undelivered(chunks, journal, len(earlier))]
    finally:
        current_journal.reset(token)


def asking(service, request):
    endpoint = service.completions if "prompt" in request else service.chat.completions
    return lambda: endpoint.create(**request, stream=True, stream_options={"include_usage": True})


def by_choice(stream):
    """Each choice's chunks, without the ids of tool calls. Choices may interleave in any order."""
    choices = {}
    for chunk, _ in stream:
        for choice in json.loads(json.dumps(chunk["choices"])):
            for call in choice.get("delta", {}).get("tool_calls", ()):
                call.pop("id", None)
            choices.setdefault(choice["index"], []).append(choice)
    return choices


def counts(stream):
    usage = stream[-1][0]["usage"]
    return usage["prompt_tokens"], usage["completion_tokens"]


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_seeded_reply_goes_on_as_if_it_had_not_been_cut_off(name):
    model = noise(256)
    whole = await read(asking(serve(model), REQUESTS[name]))
    assert len(whole) > 8
    for cut in range(len(whole) + 1):
        joined = whole[:cut] + await read(asking(serve(model), REQUESTS[name]), whole[:cut])
        assert by_choice(joined) == by_choice(whole)
        assert counts(joined) == counts(whole)
        assert len({(chunk["id"], chunk["created"]) for chunk, _ in joined}) == 1


async def test_the_random_numbers_of_a_large_vocabulary_go_on_too():
    tokenizer = world_tokenizer()
    model = noise(65536)
    request = CHAT | {"max_tokens": 12}
    whole = await read(asking(serve(model, tokenizer), request))
    rest = await read(asking(serve(model, tokenizer), request), whole[:6])
    assert by_choice(whole[:6] + rest) == by_choice(whole)


async def test_engines_that_would_draw_other_tokens_still_give_one_valid_reply():
    """Each chunk comes from another engine, with other logits and no seed."""
    request = REQUESTS["schema"] | {"seed": None, "max_tokens": 40}
    stream = []
    while rest := await read(asking(serve(noise(256, 1 + len(stream))), request), stream):
        stream.append(rest[0])
    text = "".join(choice["delta"].get("content", "") for choice in by_choice(stream)[0])
    assert json.loads(text).keys() >= {"name", "tags"}


async def test_delivered_tokens_are_read_as_a_prompt_and_not_drawn_again():
    whole = await read(asking(serve("Hello there"), CHAT))
    second = serve("!!")
    rest = await read(asking(second, CHAT), whole[:5])
    text = "".join(each["delta"].get("content", "") for each in by_choice(whole[:5] + rest)[0])
    assert text == "Hello!!"
    assert bytes(second.runner.tokens_read).endswith(b"Hello!!")


def responding(engine, request):
    async def open_stream():
        body = json.dumps(request | {"stream": True}).encode()
        reply = await Routes(engine).answer("POST", "/v1/responses", body)
        return whole_body(reply.body) if isinstance(reply.body, str) else reply.body

    return open_stream


async def whole_body(text):
    yield text


async def test_a_response_goes_on_under_its_id_unless_it_follows_one_that_was_lost():
    request = {"input": "My name is Ada.", "temperature": 0}
    async with (
        await rwkv_web.load(backend="cpu") as first,
        await rwkv_web.load(backend="cpu") as second,
        await rwkv_web.load(backend="cpu") as third,
    ):
        whole = await read(responding(first, request))
        joined = whole[:8] + await read(responding(second, request), whole[:8])
        assert [text for text, _ in joined[:-1]] == [text for text, _ in whole[:-1]]
        response = json.loads(joined[-1][0].partition("data: ")[2])["response"]
        assert response["output"][0]["content"][0]["text"] == "Nice to meet you, Ada."

        follow_up = {"input": "What is my name?", "previous_response_id": response["id"]}
        begun = (await read(responding(second, follow_up)))[:1]
        with pytest.raises(RwkvError, match="stored response that was lost"):
            await read(responding(third, follow_up), begun)
