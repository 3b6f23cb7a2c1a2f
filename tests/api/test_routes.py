"""The routes without a transport: what they allow that a direct call does not."""

import json

import pytest

import rwkv_web
from rwkv_web.errors import OptionError
from rwkv_web.routes import Routes
from rwkv_web.serving.options import MAX_REPORTED_OPTIONS
from tests.support.api import pool_of
from tests.support.weights import random_weights, save_safetensors

HELLO = [{"role": "user", "content": "My name is Ada."}]
REQUESTS = {
    "chat/completions": {"messages": HELLO, "max_tokens": 3},
    "completions": {"prompt": "Hi", "max_tokens": 3},
    "embeddings": {"input": "Hi"},
    "tokenize": {"prompt": "Hi"},
    "detokenize": {"tokens": [72]},
}
LANGCHAIN_SETTING = "check_embedding_ctx_length"


async def post(engine, route, request):
    """The status, and the reply or the list of its chunks."""
    reply = await Routes(engine).answer("POST", f"/v1/{route}", json.dumps(request).encode())
    if isinstance(reply.body, str):
        return reply.status, json.loads(reply.body)
    *events, done = [event async for event in reply.body]
    assert done == "data: [DONE]\n\n"
    return reply.status, [json.loads(event.removeprefix("data: ")) for event in events]


@pytest.mark.quick
@pytest.mark.parametrize("route", REQUESTS)
async def test_an_unknown_option_is_ignored_and_named(engine, route):
    _, plain = await post(engine, route, REQUESTS[route])
    status, reply = await post(engine, route, REQUESTS[route] | {"self": 1, "unset": None})
    assert status == 200 and "warnings" not in plain
    assert reply["warnings"] == ["The option `self` is not known, and was ignored."]
    for key in ("choices", "data", "tokens", "prompt"):
        assert reply.get(key) == plain.get(key)


async def test_a_direct_call_refuses_what_a_route_ignores(engine):
    for endpoint, route in [
        (engine.chat.completions, "chat/completions"),
        (engine.completions, "completions"),
        (engine.embeddings, "embeddings"),
    ]:
        with pytest.raises(OptionError, match="colour is not supported"):
            await endpoint.create(**REQUESTS[route], colour="red")


async def test_a_stream_names_each_unknown_option_once_in_its_first_chunk(engine):
    request = {
        "messages": [message | {"id": 1} for message in HELLO * 2],
        "tools": [{"type": "function", "function": {"name": "f", "examples": []}}],
        "chat_template_kwargs": {"date": "today"},
        "stream_options": {"continuous_usage_stats": True},
        "temprature": 1,
        "max_tokens": 3,
        "stream": True,
    }
    _, (first, *later) = await post(engine, "chat/completions", request)
    assert [warning.split("`")[1] for warning in first["warnings"]] == [
        "messages[].id",
        "tools[].function.examples",
        "chat_template_kwargs.date",
        "stream_options.continuous_usage_stats",
        "temprature",
    ]
    assert first["warnings"][-1].endswith("Did you mean temperature?")
    assert later and not any("warnings" in chunk for chunk in later)


async def test_the_list_of_unknown_options_is_bounded(engine):
    unknown = {f"option{number}": 1 for number in range(5000)}
    _, reply = await post(engine, "completions", REQUESTS["completions"] | unknown)
    assert len(reply["warnings"]) == MAX_REPORTED_OPTIONS + 1


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"temperature": 11}, "temperature"),
        ({"mirostat": 2}, "mirostat"),
        ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        ({"state": "file.pth"}, "state"),
    ],
)
async def test_a_refusal_gives_the_option_as_its_param(engine, options, param):
    status, reply = await post(engine, "chat/completions", {"messages": HELLO, **options})
    assert (status, reply["error"]["param"]) == (400, param)


@pytest.mark.parametrize("options", [{"seed": -1}, {"options": {"seed": -1}}])
async def test_a_seed_of_minus_one_is_random(engine, options):
    request = {"prompt": "Hi", "temperature": 10, "max_tokens": 30, "logit_bias": {"0": -100}}
    replies = [await post(engine, "completions", request | options) for _ in range(2)]
    assert len({reply["choices"][0]["text"] for _, reply in replies}) == 2


async def test_a_null_prompt_starts_a_new_text(engine):
    replies = [
        await post(engine, "completions", {"prompt": prompt, "max_tokens": 5})
        for prompt in (None, "")
    ]
    assert replies[0][1]["choices"] == replies[1][1]["choices"]


async def test_the_tokenizer_routes_have_a_spelling_for_the_end_of_a_text(engine):
    info = await Routes(engine).answer("GET", "/tokenizer_info", b"")
    end_of_text = json.loads(info.body)["eos_token"]
    for text, tokens in [("Hé", list("Hé".encode())), (end_of_text, [0])]:
        _, tokenized = await post(engine, "tokenize", {"prompt": text, "add_special_tokens": False})
        assert tokenized == {"tokens": tokens, "count": len(tokens)}
        assert await post(engine, "detokenize", {"tokens": tokens}) == (200, {"prompt": text})


async def test_a_lone_model_is_found_under_any_name(engine):
    reply = await Routes(engine).answer("GET", "/v1/models/rwkv", b"")
    assert (reply.status, json.loads(reply.body)["id"]) == (200, engine.info.name)
    several = Routes(pool_of(engine, {"poet": await engine.load_state(None)}))
    assert (await several.answer("GET", "/v1/models/rwkv", b"")).status == 404


async def test_openais_token_ids_are_not_embedded_as_ours(tmp_path):
    weights = save_safetensors(
        random_weights("7", vocab=65536, width=32), tmp_path / "m.safetensors"
    )
    # OpenAI's name for the model; an id past our vocabulary; and two ids that ours would merge.
    foreign = [
        ("text-embedding-3-small", [9906, 1917]),
        ("rwkv", [9906, 99999]),
        ("rwkv", [85, 105]),
    ]
    async with await rwkv_web.load(weights, backend="cpu") as engine:
        for name, ids in foreign:
            status, reply = await post(engine, "embeddings", {"model": name, "input": [ids]})
            assert status == 400 and LANGCHAIN_SETTING in reply["error"]["message"]

        own = await engine.tokenize("Hello world")
        _, of_text = await post(engine, "embeddings", {"model": "rwkv", "input": "Hello world"})
        _, of_ids = await post(engine, "embeddings", {"model": "rwkv", "input": [own]})
        assert of_ids["data"] == of_text["data"]
        assert LANGCHAIN_SETTING in of_ids["warnings"][0]
        for request in ({"input": [[85, 105]]}, {"model": "rwkv", "input": [85, 105]}):
            status, reply = await post(engine, "embeddings", request)
            assert status == 200 and "warnings" not in reply
