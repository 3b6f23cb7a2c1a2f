"""Speculative decoding changes the speed, and nothing else."""

import asyncio
from unittest import mock

import numpy as np
import pytest

import rwkv_web
from rwkv_web import Hook, State
from rwkv_web.backends.webgpu.shaders.shapes import HARDWARE_CHOICES
from rwkv_web.backends.webgpu.speculation import decoder
from rwkv_web.runtime import slots
from tests.support import speculation
from tests.support.kernels import awkward_weights
from tests.support.repeats import by_default
from tests.support.running import distance, running
from tests.support.speculation import CHAT, Misleading, write_reply
from tests.support.weights import random_weights


@pytest.fixture(autouse=True)
def long_bursts(monkeypatch):
    monkeypatch.setattr(decoder, "MARGIN_SECONDS", 1e4)  # however busy the machine


async def state_after(runner, tokens):
    async with runner.sequence() as sequence:
        await sequence.read(tokens)
        return await sequence.state()


def flat(state):
    state = State.from_bytes(state) if isinstance(state, bytes) else state
    return np.concatenate([array.ravel() for array in state.arrays.values()])


@pytest.mark.parametrize(("norm_side", "vocab"), [(4, 150), (16, 150), (4, 5001), (16, 65536)])
async def test_the_gpu_drafts_what_the_sampler_draws(norm_side, vocab):
    found = await speculation.draft_errors(norm_side, vocab)
    assert found["wrong"] <= 1 and found["of"] == 72
    assert found["mass"] < 1e-5


SPREAD_CASES = [  # the norm's side, the vocabulary, the share that a mask allows, and workgroups
    (4, 5001, None, 19),
    (4, 5001, 0.4, 19),
    (4, 5001, 0.02, 19),
    (4, 150, None, 64),  # some slices are empty
    *((16, 65536, None, shape.groups) for shape in HARDWARE_CHOICES["draft"]),
]


@pytest.mark.parametrize(
    ("norm_side", "vocab", "share", "groups"), by_default(SPREAD_CASES[:2], SPREAD_CASES)
)
async def test_many_workgroups_draft_the_same_tokens_as_one(norm_side, vocab, share, groups):
    one = await speculation.draft_errors(norm_side, vocab, allowed_share=share)
    spread = await speculation.draft_errors(norm_side, vocab, allowed_share=share, groups=groups)
    assert spread["drafts"] == one["drafts"] and len(spread["drafts"]) == 72
    assert spread["wrong"] <= 1 and spread["mass"] < 1e-5


@pytest.mark.parametrize(
    ("vocab", "groups"), by_default([(5001, 1)], [(150, 1), (5001, 1), (5001, 19)])
)
async def test_tokens_and_states_are_the_same_to_the_bit(vocab, groups):
    found = await speculation.with_and_without(vocab, 70, groups)
    assert found["differing"] == []
    assert found["read_backs"][0] < found["read_backs"][1] / 5
    assert found["rollbacks"][0] >= 3 and found["rollbacks"][1] == 0


@pytest.mark.full
async def test_penalties_are_followed_through_thousands_of_tokens():
    weights = random_weights("4", layers=1, width=8, vocab=5001)
    async with running(weights, "webgpu") as runner:
        before = runner.backend.device.counts.copy()
        tokens, _ = await write_reply(runner, CHAT, 2000)
        used = runner.backend.device.counts - before
    assert len(set(tokens)) > 1000
    assert used["read_backs"] < 100 and used["rollbacks"] < 10


@pytest.mark.parametrize("most_slots", by_default([16], [16, 2]))
async def test_a_batch_whose_replies_start_end_and_go_wrong_apart(most_slots, monkeypatch):
    monkeypatch.setattr(slots, "MAX_SLOTS", most_slots)

    async def reply(runner, n, late=0):
        for _ in range(late):
            await asyncio.sleep(0)
        sampler = Misleading if n % 2 else speculation.Sampler
        return await write_reply(runner, CHAT, 20 + 9 * n, n, 1000 * (n % 3), sampler, pause=n % 4)

    async with running(awkward_weights("7", 40, 8), "webgpu") as runner:
        together = await asyncio.gather(*(reply(runner, n, 15 * n) for n in range(7)))
        for n, (tokens, state) in enumerate(together):
            assert tokens == (await reply(runner, n))[0]
            expected = await state_after(runner, [1, 2 + n, *tokens[:-1]])
            assert distance(flat(state), flat(expected)) < 1e-5


@pytest.mark.parametrize("version", ["7", "7a"])
async def test_function_hooks_and_7a_go_a_token_at_a_time(version):
    seen = []
    hooks = [Hook("embedding", lambda values: seen.extend(values.positions))]
    if version == "7a":
        hooks = []
    async with running(awkward_weights(version, 48, 16), "webgpu", hooks=hooks) as runner:
        tokens, state = await write_reply(runner, CHAT, 12, wanted=100)
        assert seen == [*range(13)] * len(hooks)
        expected = await state_after(runner, [1, 2, *tokens[:-1]])
    assert distance(flat(state), flat(expected)) < 1e-5


async def test_a_stop_a_limit_and_an_abort_leave_what_the_next_request_needs():
    async def talk(engine):
        create = engine.completions.create
        prompt, options = "User: What is 2 + 3?\n\nAssistant:", {"seed": 3, "temperature": 1.5}
        replies = [await create(prompt=prompt, stop=" is", **options)]
        replies.append(await create(prompt=prompt, max_tokens=11, logprobs=True, **options))
        stream = await create(prompt=prompt, stream=True, logit_bias={0: -100}, **options)
        for _ in range(5):
            await anext(stream)
        engine.interrupt()
        assert [chunk async for chunk in stream][-1]["choices"][0]["finish_reason"] == "abort"
        further = prompt + replies[1]["choices"][0]["text"]
        replies.append(await create(prompt=further, max_tokens=20, **options))
        assert replies[2]["usage"]["prompt_tokens_details"]["cached_tokens"] == len(further) - 1
        return [reply["choices"] for reply in replies]

    results = []
    for flag in True, False:
        async with await rwkv_web.load(backend="webgpu", run_ahead=flag) as engine:
            results.append(await talk(engine))
    assert results[0] == results[1]


async def test_every_reply_times_a_read_back_though_its_prompt_ends_in_one_token():
    async with await rwkv_web.load(backend="webgpu") as engine:
        used = engine.loaded.runner.backend.decoder
        with mock.patch.object(used, "measure_latency", wraps=used.measure_latency) as timing:
            for _ in range(2):
                await engine.completions.create(prompt="Once upon", max_tokens=6, temperature=0)
    assert timing.await_count == 2
