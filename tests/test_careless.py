"""A careless caller of the Python engine gets one of our errors, and an engine that still works."""

import asyncio
from contextlib import suppress

import numpy as np
import pytest

import rwkv_web
from rwkv_web import FileError, OptionError, RwkvError, State
from rwkv_web.loaded.loading import STARTER
from tests.support.adapters import keyed, random_pairs
from tests.support.weights import random_weights, save_safetensors

HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "a", "max_tokens": 1_000_000, "logit_bias": {97: 100}}
HOURS_OF_READING = "a" * 2_000_000
TEXTS = ["", "a\0b", "\ud800"]
ODD = [
    True,
    -1,
    1.5,
    float("nan"),
    2**64,
    *TEXTS,
    b"xx",
    [],
    [None],
    [[]],
    {1: 2},
    {"a"},
    object(),
    1j,
]


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as engine:
        yield engine


@pytest.fixture
def variables(engine, tmp_path, monkeypatch):
    """What the calls below may name."""
    monkeypatch.chdir(tmp_path)

    async def load(*model, **options):
        await (await rwkv_web.load(*model, **{"backend": "cpu", **options})).dispose()

    return globals() | {"engine": engine, "load": load, "chat": engine.chat.completions.create}


async def soon(work):
    """Work that is not ended would go on for hours."""
    return await asyncio.wait_for(work, 60)


async def under_way(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0.02)
    assert not task.done()
    return task


# Each call, and the only odd values that make sense in it.
VALID_ODD_VALUES = {
    "load(odd)": [],
    "load(backend=odd)": [],
    "load(quant=odd)": [[], [None]],
    "load(lora=odd)": [[]],
    "load(state=odd)": [],
    "load(tokenizer=odd)": [],
    "load(layout=odd)": [],
    "load(hooks=odd)": ["", []],
    "load(on_progress=odd)": [],
    "rwkv_web.inspect(odd)": [],
    "rwkv_web.check(odd)": [],
    "rwkv_web.check(state=odd)": [],
    "engine.tokenize(odd)": TEXTS,
    "engine.detokenize(odd)": [b"xx", []],
    "engine.logits(odd)": [b"xx"],
    "engine.set_state(odd)": [],
    "engine.logits([1], all=odd)": [True],
    "engine.logits([1], chunk=odd)": [2**64],
    "engine.logits([1], state=odd)": [],
    "engine.run(embeddings=odd)": [],
    "engine.set_lora([{'source': odd, 'alpha': odd}])": [],
    "engine.export_chat_state(odd)": [],
    "engine.import_chat_state(odd)": [],
    "engine.embeddings.create(input=odd)": ["a\0b", "\ud800"],
    "engine.completions.create(prompt=odd, max_tokens=1)": [*TEXTS, [], [[]]],
    "chat(messages=[{'role': 'user', 'content': odd}], max_tokens=1)": [*TEXTS, []],
    "chat(messages=HELLO, max_tokens=1, seed=odd)": [-1],
    "chat(messages=HELLO, max_tokens=1, stop=odd)": [*TEXTS, []],
    "chat(messages=HELLO, max_tokens=1, n=odd)": [],
}


@pytest.mark.parametrize("call", VALID_ODD_VALUES)
async def test_every_other_odd_value_gives_our_error(engine, variables, call):
    before = await engine.logits([1, 2])
    accepted = []
    for odd in ODD:
        with suppress(RwkvError):
            await eval(call, variables | {"odd": odd})
            accepted.append(odd)
    assert accepted == VALID_ODD_VALUES[call]
    np.testing.assert_array_equal(await engine.logits([1, 2]), before)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        ("chat({'messages': HELLO})", OptionError, "keyword arguments"),
        ("chat(messages=HELLO, maxTokens=5)", OptionError, "max_tokens"),
        ("load(on_progress=asyncio.sleep)", OptionError, "not async"),
        ("engine.save('model.safetensors', on_progress='yes')", OptionError, "on_progress"),
        ("rwkv_web.convert(STARTER, 'out.st', on_progress=1)", OptionError, "on_progress"),
        ("engine.save('a\\0b')", FileError, "NUL"),
        ("engine.logits('Hello')", OptionError, "tokenize"),
        ("engine.logits([])", OptionError, "at least one"),
        ("engine.logits(range(2**40))", OptionError, "4,194,304"),
        ("engine.logits(bytes(2**19 + 1), all=True)", OptionError, "524,288"),
        ("engine.tokenize(HOURS_OF_READING + 'a')", OptionError, "2,000,000"),
        ("State.from_bytes(2**40)", OptionError, "not int"),
        ("State.from_bytes('chat.state')", OptionError, "not str"),
    ],
)
async def test_a_mistake_is_named(variables, tmp_path, call, error, cause):
    with pytest.raises(error, match=cause):
        await soon(eval(call, variables | {"State": State}))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "call",
    [
        "chat(messages=HELLO, stream=True)",
        "engine.completions.create(prompt='a')",
        "engine.embeddings.create(input=[1])",
        "engine.export_chat_state(HELLO)",
        "engine.import_chat_state(b'')",
        "engine.tokenize('a')",
        "engine.run([1])",
        "engine.set_lora([])",
        "engine.save('model.safetensors')",
    ],
)
async def test_a_call_after_dispose_says_so(engine, variables, call):
    await engine.chat.completions.create(messages=HELLO, max_tokens=1)
    await asyncio.gather(engine.dispose(), engine.dispose())
    engine.interrupt()
    with pytest.raises(RwkvError, match="disposed") as caught:
        await eval(call, variables)
    assert caught.value.code == "disposed"


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("prompt", ["a", HOURS_OF_READING], ids=["writing", "reading"])
async def test_an_interrupt_ends_replies_and_nothing_else(engine, prompt, n):
    reply = await under_way(engine.completions.create(**ENDLESS | {"prompt": prompt, "n": n}))
    unread = await engine.completions.create(**ENDLESS, stream=True)
    logits = asyncio.ensure_future(engine.logits([1] * 20, chunk=1))
    await asyncio.sleep(0)
    engine.interrupt()
    later = await engine.chat.completions.create(messages=HELLO)
    reply = await soon(reply)
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["abort"] * n
    assert min(reply["usage"]["extra"].values()) >= 0
    assert [chunk["choices"][0]["finish_reason"] async for chunk in unread] == ["abort"]
    assert later["choices"][0]["finish_reason"] == "stop" and (await logits).shape == (256,)


@pytest.mark.parametrize(
    ("change", "cause"), [("engine.dispose()", "disposed"), ("engine.set_state(None)", "changed")]
)
async def test_calls_in_progress_learn_why_they_end(engine, variables, change, cause):
    stream = await engine.completions.create(**ENDLESS, stream=True)
    await anext(stream)
    calls = [
        await under_way(engine.completions.create(**ENDLESS, n=20)),
        await under_way(engine.embeddings.create(input=HOURS_OF_READING)),
    ]
    await soon(eval(change, variables))
    for outcome in await soon(asyncio.gather(*calls, anext(stream), return_exceptions=True)):
        assert isinstance(outcome, RwkvError) and cause in str(outcome)


async def test_streams_that_are_left_unread_hold_up_nothing(engine):
    expected = await engine.logits([1, 2])
    streams = [await engine.completions.create(**ENDLESS, stream=True) for _ in range(20)]
    for stream in streams:
        await anext(stream)
    np.testing.assert_allclose(await soon(engine.logits([1, 2])), expected, atol=1e-4)
    assert (await anext(streams[0]))["choices"][0]["text"] == "a"


async def test_a_change_that_is_cancelled_at_any_point_happens_wholly_or_not_at_all(tmp_path):
    weights = random_weights("7", layers=1)
    lora = save_safetensors(keyed(random_pairs(weights)), tmp_path / "lora.safetensors")
    model = save_safetensors(weights, tmp_path / "model.safetensors")
    async with await rwkv_web.load(model, backend="cpu") as engine:
        base = await engine.logits([1])
        for turns in range(1000):
            change = asyncio.ensure_future(engine.set_lora([{"source": lora, "alpha": 8}]))
            for _ in range(turns):
                await asyncio.sleep(0)
            if not change.cancel():
                break
            await asyncio.wait([change])
            assert engine.info.lora == [] and np.array_equal(await engine.logits([1]), base)
        assert turns > 2 and engine.info.lora and not np.allclose(await engine.logits([1]), base)


async def test_saving_over_the_loaded_file_or_being_cancelled_loses_nothing(tmp_path):
    model = tmp_path / "model.safetensors"
    model.write_bytes(STARTER.read_bytes())
    async with await rwkv_web.load(model, backend="cpu") as engine:
        expected = await engine.logits([1])
        saving = asyncio.ensure_future(engine.save(model, True, lambda *_: saving.cancel()))
        await asyncio.wait([saving])
        assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == STARTER.read_bytes()
        await engine.save(model, overwrite=True)
        await engine.set_state(None)
        np.testing.assert_array_equal(await engine.logits([1]), expected)


def test_an_engine_works_under_one_asyncio_run_after_another(caplog):
    async def batch():
        calls = [engine.completions.create(prompt="Hi" * n, max_tokens=4) for n in (1, 2, 9)]
        return [reply["choices"] for reply in await soon(asyncio.gather(*calls))]

    engine = asyncio.run(rwkv_web.load(backend="cpu"))
    assert asyncio.run(batch()) == asyncio.run(batch())
    asyncio.run(engine.dispose())
    assert caplog.records == []
