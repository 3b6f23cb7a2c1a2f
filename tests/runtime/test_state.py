"""States as values, and their stored form."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web import FileError, OptionError, State
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, distance, running, some_tokens

TOKENS = some_tokens(20)

# Format version 1, byte for byte.
HEADER = b'{"rwkv": "4", "pieces": {"blocks.0.att.shift": [2], "blocks.0.att.wkv": [3, 1]}}'
STORED = b"RWKVSTAT" + struct.pack("<2I", 1, len(HEADER)) + HEADER + struct.pack("<5f", *range(5))


@pytest.mark.parametrize("model", [("4", 70, 0), ("6", 72, 24), ("7", 40, 8)])
@pytest.mark.parametrize(("maker", "user"), [("cpu", "webgpu"), ("webgpu", "cpu")])
async def test_a_state_moves_between_back_ends_and_can_be_used_twice(model, maker, user):
    weights = awkward_weights(*model)
    async with running(weights, maker) as runner, runner.sequence() as sequence:
        await sequence.read(TOKENS[:12])
        state = await sequence.state()
        expected = (await sequence.run(TOKENS[12:], every_token=True))["logits"]
    state = State.from_bytes(state.to_bytes())
    async with running(weights, user) as runner:
        for _ in range(2):
            assert distance(await all_logits(runner, TOKENS[12:], state=state), expected) < 1e-5


async def test_a_state_of_another_shape_is_refused_and_the_model_still_works():
    async with running(awkward_weights("7", 42, 14), "cpu") as other:
        state = other.initial_state
    async with running(awkward_weights("7", 40, 8), "cpu") as runner:
        with pytest.raises(OptionError, match=r"width 42 in heads of 14.*width 40 in heads of 8"):
            await all_logits(runner, TOKENS, state=state)
        assert np.isfinite(await all_logits(runner, TOKENS)).all()


@pytest.mark.parametrize(
    ("old", "new"), [(b"1.ffn.shift", b"1.ffn.shifu"), (b"5, 8, 8", b"8, 5, 8")]
)
async def test_a_damaged_header_is_not_taken_for_another_model(old, new):
    async with running(awkward_weights("7", 40, 8), "cpu") as runner:
        state = State.from_bytes(runner.initial_state.to_bytes().replace(old, new, 1))
        with pytest.raises(OptionError, match="This state is damaged"):
            await all_logits(runner, TOKENS, state=state)


def test_the_stored_form():
    state = State.from_bytes(STORED)
    assert state.arrays["blocks.0.att.wkv"].tolist() == [[2], [3], [4]]
    assert state.to_bytes() == STORED
    with pytest.raises(ValueError, match="read-only"):
        state.arrays["blocks.0.att.shift"][0] = 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "not a state"),
        (STORED[:-4], "cut off"),
        (STORED[:-4] + struct.pack("<f", np.nan), "damaged"),
        (STORED[:8] + b"\2" + STORED[9:], "format version 2"),
    ],
)
def test_bad_states_name_the_cause(data, message):
    with pytest.raises(FileError, match=message):
        State.from_bytes(data)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.integers(0, len(STORED) - 1), st.binary(max_size=3))
def test_a_mutated_state_loads_or_raises_our_error(at, replacement):
    try:
        assert State.from_bytes(STORED[:at] + replacement + STORED[at + 1 :]).nbytes <= 24
    except FileError as error:
        assert "state" in str(error)
