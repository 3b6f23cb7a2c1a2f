"""A state for each request, and what changes without a reload."""

import asyncio
import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import rwkv_web
from rwkv_web import FileError, Hook, OptionError
from tests.serving.fakes import user

CHAT = [user("What is my name?")]


@pytest.fixture(params=["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
async def engine(request):
    async with await rwkv_web.load(backend=request.param) as loaded:
        yield loaded


async def told(engine, name):
    text = f"User: My name is {name}.\n\nAssistant: Nice to meet you, {name}!\n\n"
    return await engine.load_state((await engine.run(list(text.encode()))).state.to_bytes())


async def answer(engine, **options):
    reply = await engine.chat.completions.create(messages=CHAT, logprobs=True, **options)
    (choice,), cached = reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    logprobs = [each["logprob"] for each in choice["logprobs"]["content"]]
    return choice["message"]["content"], pytest.approx(logprobs, abs=1e-4), cached


@pytest.mark.parametrize("engine", ["cpu", "webgpu"], indirect=True)
async def test_requests_from_different_states_share_steps_and_each_has_its_own_cache(engine):
    states, alone = [await told(engine, "Priya"), await told(engine, "Tom"), None], []
    for state in states:
        await engine.set_state(state)
        alone.append(await answer(engine))
    assert len({text for text, _, _ in alone}) == 3
    engine.service.cache.clear()
    backend, fingerprint = engine.loaded.runner.backend, engine.info.fingerprint
    with mock.patch.object(backend, "step", wraps=backend.step) as step:
        first = await asyncio.gather(*(answer(engine, state=state) for state in states))
    assert max(len(call.args[0].runs) for call in step.call_args_list) == 3
    again = [await answer(engine, state=copy.deepcopy(state)) for state in states]
    for expected, cold, warm in zip(alone, first, again, strict=True):
        assert cold[0] == warm[0] == expected[0]
        assert cold[1].expected == expected[1] and warm[1].expected == expected[1]
        assert cold[2] == 0 and warm[2] > 20
    assert engine.info.fingerprint == fingerprint


async def test_a_completion_from_a_state_goes_on_where_it_left_off(engine):
    start, rest = b"User: My name is Priya.\n\nAssistant: Hi!\n\nUser: ", "What is my name?\n\n"
    state = pickle.loads(pickle.dumps((await engine.run(list(start))).state))
    create = engine.completions.create
    whole = await create(prompt=start.decode() + rest, max_tokens=24)
    assert (await create(prompt=rest, state=state, max_tokens=24))["choices"] == whole["choices"]


async def test_a_chat_state_belongs_to_the_state_that_its_chat_started_from(engine):
    priya, tom = await told(engine, "Priya"), await told(engine, "Tom")
    await answer(engine, state=priya)
    assert await engine.export_chat_state(CHAT) is None
    data = await engine.export_chat_state(CHAT, state=priya)
    engine.service.cache.clear()
    assert not await engine.import_chat_state(data)
    assert not await engine.import_chat_state(data, tom)
    assert await engine.import_chat_state(data, priya)
    assert (await answer(engine, state=priya))[2] > 20


async def test_what_is_no_state_of_this_model_is_refused_at_once(engine):
    with pytest.raises(OptionError, match="load_state"):
        await engine.chat.completions.create(messages=CHAT, state="pirate.pth", stream=True)
    other = rwkv_web.State("4", {"blocks.0.att.shift": np.zeros(8)})
    with pytest.raises(OptionError, match="RWKV-4"):
        await engine.completions.create(prompt="a", state=other, stream=True)
    with pytest.raises(FileError):
        await engine.load_state(b"not a state at all")


async def test_a_new_state_or_hook_loads_no_weights(engine):
    state = await told(engine, "Tom")
    with mock.patch.object(engine.loaded.runner.backend, "load") as load:
        await engine.set_state(state)
        assert "Tom" in (await answer(engine))[0]
        await engine.set_hooks([Hook("hidden", lambda values: values["x"].fill(0))])
    assert not load.called and not (await engine.logits([1])).any()


async def test_a_hook_sees_every_token_of_every_request_with_its_position(engine):
    seen = []
    await engine.set_hooks([Hook("att.input", lambda v: seen.extend(v.positions), layers=[1])])
    for _ in range(2):
        seen.clear()
        await engine.completions.create(prompt="a" * 32, max_tokens=3, logit_bias={0: -100})
        assert seen == [*range(34)]
    seen.clear()
    await engine.completions.create(prompt="abc", max_tokens=2, n=2, logit_bias={0: -100})
    assert sorted(seen) == [0, 1, 2, 2, 3, 3]


async def test_a_chats_state_serves_whether_its_start_is_the_initial_one_or_the_requests(engine):
    state, plain = await told(engine, "Tom"), await engine.logits([1])
    await answer(engine, state=state)
    of_request = await engine.export_chat_state(CHAT, state=state)
    assert not await engine.import_chat_state(of_request)
    await engine.set_state(state)
    assert await engine.import_chat_state(of_request)
    assert await engine.import_chat_state(await engine.export_chat_state(CHAT), state)
    assert (await engine.logits([1], state=await engine.load_state(None)) == plain).all()
