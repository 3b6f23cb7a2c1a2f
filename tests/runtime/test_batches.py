"""Sequences that share steps each get what they would get alone."""

import asyncio

import numpy as np
import pytest

from rwkv_web import Hook, OptionError, OutOfMemoryError, RwkvError
from rwkv_web.runtime import scheduler, slots
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, distance, running, some_tokens
from tests.support.weights import random_weights

pytestmark = pytest.mark.parametrize("backend", ["cpu", "webgpu"])
MODELS = [("4", 70, 0), ("5.0", 24, 8), ("6", 72, 24), ("7", 40, 8), ("7a", 48, 16)]


def watched(runner):
    """The number of sequences in each step from now on."""
    sizes, step = [], runner.backend.step

    async def counting(each):
        sizes.append(len(each.runs))
        return await step(each)

    runner.backend.step = counting
    return sizes


async def talk(runner, tokens, prompt, late=0):
    """Logits after a prompt and after each later token, pausing between as a caller does."""
    for _ in range(late):
        await asyncio.sleep(0)
    async with runner.sequence() as sequence:
        rows = [await sequence.predict(tokens[:prompt])]
        for token in tokens[prompt:]:
            for _ in range(prompt % 3):
                await asyncio.sleep(0)
            rows.append(await sequence.predict([token]))
    return np.stack(rows)


@pytest.mark.parametrize("model", MODELS)
async def test_sequences_join_and_leave(backend, model):
    jobs = [(some_tokens(n + 3 + n % 5, seed=n), n, n % 4 * 3) for n in (1, 2, 7, 30, 75, 4)]
    async with running(awkward_weights(*model), backend) as runner:
        alone = [(await all_logits(runner, tokens))[prompt - 1 :] for tokens, prompt, _ in jobs]
        sizes = watched(runner)
        together = await asyncio.gather(*(talk(runner, *job) for job in jobs))
    assert max(sizes) >= 4
    assert all(distance(*pair) < 1e-5 for pair in zip(together, alone, strict=True))


async def test_sequences_in_step_read_the_weights_once_a_round(backend, monkeypatch):
    monkeypatch.setattr(scheduler, "WAIT_SHARE_OF_STEP", 1e4)  # however busy the machine
    async with running(awkward_weights("7", 40, 8), backend) as runner:
        sizes = watched(runner)
        await asyncio.gather(*(talk(runner, some_tokens(n + 9, seed=n), n) for n in (1, 2, 3, 4)))
    assert sizes == [4] * 10


async def test_more_sequences_than_slots_take_turns(backend):
    weights = random_weights("4", layers=1, width=16, vocab=5001)
    async with running(weights, backend) as runner:
        expected = [await all_logits(runner, [n, n + 1]) for n in range(20)]
        sequences = [await runner.sequence().__aenter__() for _ in range(20)]
        for n, sequence in enumerate(sequences):
            await sequence.read([n])
        assert runner.backend.slots == 16
        got = await asyncio.gather(*(each.predict([n + 1]) for n, each in enumerate(sequences)))
    assert all(distance(row, rows[1]) < 1e-5 for row, rows in zip(got, expected, strict=True))


async def test_a_sequence_that_is_a_step_late_keeps_its_slot(backend, monkeypatch):
    monkeypatch.setattr(slots, "MAX_SLOTS", 2)
    async with running(random_weights("4", layers=1, width=16), backend) as runner:
        steady, late, third = [await runner.sequence().__aenter__() for _ in range(3)]
        await asyncio.gather(steady.read([1]), late.read([1]))
        waiting = asyncio.create_task(third.read([1]))
        await steady.read([2])
        assert late.context.slot is not None and not waiting.done()
        await waiting  # one that stays away gives its slot up
        assert late.context.slot is None and steady.context.slot is not None


async def test_a_batch_that_does_not_fit_runs_in_as_many_slots_as_do(backend):
    async with running(random_weights("4", layers=1, width=16), backend) as runner:
        expected, reserve = await all_logits(runner, [1, 2]), runner.backend.reserve

        async def scarce(count):
            if count > 5:
                raise OutOfMemoryError("full")
            await reserve(count)

        runner.backend.reserve = scarce
        results = await asyncio.gather(*(all_logits(runner, [1, 2], chunk=1) for _ in range(9)))
        assert runner.backend.slots == 4
    assert all(distance(result, expected) < 1e-5 for result in results)


async def test_no_call_is_left_waiting(backend):
    async with running(random_weights("4", layers=1, width=16), backend) as runner:
        async with runner.sequence() as sequence:
            with pytest.raises(OptionError, match="nothing to read"):
                await sequence.predict([])
            reading = asyncio.create_task(sequence.run(some_tokens(50), chunk=1))
            await asyncio.sleep(0)
        with pytest.raises(RwkvError, match="closed"):
            await reading


async def test_embeddings_stand_in_for_tokens_beside_a_sequence_of_tokens(backend):
    weights, tokens = awkward_weights("7", 40, 8), some_tokens(70)
    async with running(weights, backend) as runner, runner.sequence() as sequence:
        wants = ("logits", "hidden")
        given, expected = await asyncio.gather(
            sequence.run(None, weights["emb.weight"][tokens], wants, every_token=True),
            all_logits(runner, tokens),
        )
    assert distance(given["logits"], expected) < 1e-5
    assert distance(given["hidden"] @ weights["head.weight"].T, expected) < 1e-5


async def test_7a_needs_token_ids(backend):
    async with running(awkward_weights("7a", 48, 16), backend) as runner:
        with pytest.raises(OptionError, match=r"7a.*Give it tokens"):
            await runner.sequence().run(None, np.zeros((1, 48)))


async def test_a_cancelled_sequence_disturbs_no_other(backend):
    tokens = some_tokens(200)
    async with running(awkward_weights("7", 40, 8), backend) as runner:
        expected, sizes = await all_logits(runner, tokens), watched(runner)
        doomed = asyncio.create_task(all_logits(runner, some_tokens(5000), chunk=2))
        kept = asyncio.create_task(all_logits(runner, tokens, chunk=8))
        while len(sizes) < 3:
            await asyncio.sleep(0)
        doomed.cancel()
        assert distance(await kept, expected) < 1e-5
        assert doomed.cancelled() and len(sizes) < 30


async def test_disposing_ends_calls_in_progress(backend):
    async with running(awkward_weights("7", 40, 8), backend) as runner:
        reading = asyncio.create_task(all_logits(runner, some_tokens(5000), chunk=1))
        await asyncio.sleep(0.01)
        await runner.dispose()
        for call in (reading, all_logits(runner, [1])):
            with pytest.raises(RwkvError, match="disposed"):
                await call


async def test_logits_that_are_not_finite_fail_their_own_sequence_alone(backend):
    def spoil(values):
        values["x"][np.abs(values["x"]).max(axis=1) > 100] = np.nan

    weights = awkward_weights("7", 40, 8)
    weights["emb.weight"][3] = 1000
    async with running(weights, backend, hooks=[Hook("embedding", spoil)]) as runner:
        expected = await all_logits(runner, [1, 2])
        calls = all_logits(runner, [1, 3]), all_logits(runner, [1, 2])
        bad, good = await asyncio.gather(*calls, return_exceptions=True)
        assert "not finite" in str(bad)
        assert distance(good, expected) < 1e-5
        assert distance(await all_logits(runner, [1, 2]), expected) < 1e-5
