"""The choice of how many threads decode."""

import numpy as np
import pytest

import rwkv_web
from rwkv_web.backends.cpu.thread_search import ThreadSearch
from tests.support.weights import random_weights, save_safetensors

MACHINES = {
    "every processor helps": ({16: 10, 8: 18, 4: 35, 2: 70}, 16),
    "eight cores with two threads each": ({16: 10, 8: 10.1, 4: 17, 2: 33}, 8),
    "a container with a quota of two": ({16: 90, 8: 50, 4: 31, 2: 20}, 2),
    "slightly slower at each halving": ({16: 10, 8: 10.25, 4: 10.5, 2: 10.75}, 8),
    "too few to try": ({3: 10}, 3),
}


@pytest.mark.quick
@pytest.mark.parametrize("machine", MACHINES)
def test_the_fewest_threads_that_lose_nothing_are_chosen(machine):
    seconds, expected = MACHINES[machine]
    search = ThreadSearch(max(seconds))
    for step in range(30):
        disturbed = step < 4 or step % 5 == 0
        search.record(seconds[search.threads] * (9 if disturbed else 1))
    assert (search.finished, search.threads) == (True, expected)


async def test_trying_fewer_threads_changes_no_bit(tmp_path, monkeypatch):
    weights = random_weights("7", layers=3, width=512, head_size=64, vocab=256)
    model = save_safetensors(weights, tmp_path / "wide.safetensors")
    logits, used = {}, set()
    for threads in ("1", "4"):
        monkeypatch.setenv("RWKV_WEB_THREADS", threads)
        engine = await rwkv_web.load(model, backend="cpu")
        async with engine, engine.loaded.runner.sequence() as sequence:
            logits[threads] = []
            for token in range(16):
                logits[threads].append(await sequence.predict([token]))
                used.add((await engine.diagnostics())["decode_threads"])
            logits[threads].append(await sequence.predict(range(20)))  # all threads again
    assert used == {1, 2, 4}
    np.testing.assert_array_equal(logits["1"], logits["4"])
