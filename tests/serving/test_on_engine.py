"""The service on the real runtime."""

import asyncio
import base64
import json

import numpy as np
import pytest
from safetensors.numpy import save

import rwkv_web
from rwkv_web.errors import FileError, OptionError
from tests.serving.fakes import assistant, user
from tests.support.weights import random_weights

HISTORY = [user("One"), assistant("1"), user("Two")]


def model(vocab=256, seed=0):
    weights = random_weights("7", vocab=vocab, width=32, seed=seed)
    return save({name: np.ascontiguousarray(values) for name, values in weights.items()})


@pytest.fixture
async def engine():
    async with await rwkv_web.load(model(), backend="cpu") as loaded:
        yield loaded


def chat(engine, messages, **options):
    return engine.chat.completions.create(
        messages=messages, **{"max_tokens": 8, "seed": 1} | options
    )


async def test_greedy_text_follows_the_logits_cold_and_warm(engine):
    tokens = list(b"Once upon")
    for _ in range(12):
        tokens.append(int((await engine.logits(tokens)).reshape(-1)[1:128].argmax()) + 1)
    only_ascii = dict.fromkeys([0, *range(128, 256)], -100)
    for cached in (0, 8):
        reply = await engine.completions.create(
            prompt="Once upon", max_tokens=12, temperature=0, logit_bias=only_ascii
        )
        assert reply["choices"][0]["text"] == bytes(tokens[9:]).decode()
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == cached


async def test_requests_side_by_side_get_what_they_get_alone(engine):
    histories = [[user("x" * length)] for length in (1, 40, 7)]
    together = await asyncio.gather(*(chat(engine, messages, n=20) for messages in histories))
    for messages, reply in zip(histories, together, strict=True):
        assert (await chat(engine, messages))["choices"] == reply["choices"][:1]


async def test_the_answer_after_an_interrupted_one_is_whole(engine):
    expected = await chat(engine, HISTORY)
    stream = await chat(engine, HISTORY, stream=True, n=2, max_tokens=1000)
    await anext(stream)
    await stream.aclose()
    assert (await chat(engine, HISTORY))["choices"] == expected["choices"]


async def test_a_chat_state_outlives_its_engine(engine):
    assert await engine.export_chat_state(HISTORY) is None
    finished = [*HISTORY, (await chat(engine, HISTORY))["choices"][0]["message"]]
    data = await engine.export_chat_state(finished)
    assert data == await engine.export_chat_state(HISTORY, thinking="quick")
    expected = await chat(engine, [*finished, user("Three")])

    async with await rwkv_web.load(model(), backend="cpu") as reopened:
        assert await reopened.import_chat_state(data)
        reply = await chat(reopened, [*finished, user("Three")])
    assert reply["choices"] == expected["choices"]
    read_before = len("User: One\n\nAssistant: 1\n\nUser: Two\n\n")
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == read_before

    async with await rwkv_web.load(model(seed=1), backend="cpu") as other:
        assert not await other.import_chat_state(data)
    assert not await engine.import_chat_state(data[:8] + b"\x02" + data[9:])
    for damaged in (data[:-4], data[:200] + bytes([data[200] ^ 1]) + data[201:], b""):
        with pytest.raises(FileError, match="Discard it"):
            await engine.import_chat_state(damaged)


async def test_embeddings_are_mean_hidden_states(engine):
    long = "A text of more than one slice. " * 10
    reply = await engine.embeddings.create(input=[long, [1, 2, 3]])
    assert reply["usage"]["prompt_tokens"] == len(long) + 3
    head = random_weights("7", vocab=256, width=32)["head.weight"]
    for entry, tokens in zip(reply["data"], [list(long.encode()), [1, 2, 3]], strict=True):
        # The head is linear, so the mean hidden state is what gives the mean logits.
        mean = np.linalg.lstsq(head, (await engine.logits(tokens, all=True)).mean(axis=0))[0]
        assert entry["embedding"] == pytest.approx(mean / np.linalg.norm(mean), abs=1e-5)
    packed = await engine.embeddings.create(input=[1, 2, 3], encoding_format="base64")
    vector = np.frombuffer(base64.b64decode(packed["data"][0]["embedding"]), "<f4")
    assert vector == pytest.approx(reply["data"][1]["embedding"], abs=1e-5)


@pytest.mark.parametrize(
    "request_",
    [{}, {"input": ""}, {"input": []}, {"input": ["a", 1]}, {"input": "a", "dimensions": 2}],
)
async def test_bad_embedding_requests(engine, request_):
    with pytest.raises(OptionError, match=r"input|dimensions"):
        await engine.embeddings.create(**request_)


async def test_a_world_model_samples_alike_on_both_back_ends():
    weights = model(vocab=65536)
    choices = []
    for backend in ("cpu", "webgpu"):
        async with await rwkv_web.load(weights, backend=backend) as engine:
            replies = [await chat(engine, HISTORY, top_k=top_k) for top_k in (1, 5, 400)]
            choices.append([reply["choices"] for reply in replies])
            reply = await chat(engine, HISTORY, response_format={"type": "json_object"})
            assert isinstance(json.loads(reply["choices"][0]["message"]["content"]), dict)
    assert choices[0] == choices[1]
