"""A loaded model is one value, and a state belongs to the weights that made it."""

import pickle

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rwkv_web
from rwkv_web import FileError, OptionError, RwkvError, State
from rwkv_web.checkpoint.defaults import defaults_metadata
from tests.support.weights import random_weights, save_safetensors

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::rwkv_web.LoadWarning")]

TOKENS = [3, 1, 4, 1, 5]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two models of one shape, and an adapter for them."""
    folder = tmp_path_factory.mktemp("models")
    sizes = {"layers": 2, "width": 128, "head_size": 64, "vocab": 256}
    factor = np.random.default_rng(0).normal(0, 0.1, (4, 128)).astype(np.float32)
    contents = {
        "model": random_weights("7", seed=1, **sizes),
        "other": random_weights("7", seed=2, **sizes),
        "lora": {"blocks.0.att.key.lora_A": factor, "blocks.0.att.key.lora_B": factor.T.copy()},
    }
    return {
        name: save_safetensors(tensors, folder / f"{name}.safetensors", "f16")
        for name, tensors in contents.items()
    }


@pytest.fixture
async def engine(files):
    async with await rwkv_web.load(files["model"], backend="cpu") as engine:
        yield engine


def lora_of(files):
    return [{"source": files["lora"], "alpha": 4}]


@pytest.mark.parametrize("difference", ["weights", "quant", "lora"])
async def test_every_call_refuses_a_state_that_other_weights_made(engine, files, difference):
    exported = (await engine.run(TOKENS)).state.to_bytes()
    state = State.from_bytes(exported)
    options = {
        "weights": {"model": files["other"]},
        "quant": {"model": files["model"], "quant": "int8"},
        "lora": {"model": files["model"], "lora": lora_of(files)},
    }[difference]
    messages = [{"role": "user", "content": "Hi"}]
    async with await rwkv_web.load(**options, backend="cpu") as other:
        calls = [
            lambda: other.logits(TOKENS, state=state),
            lambda: other.run(TOKENS, state=state),
            lambda: other.completions.create(prompt="a", max_tokens=1, state=state),
            lambda: other.chat.completions.create(messages=messages, max_tokens=1, state=state),
            lambda: other.evaluate([{"tokens": TOKENS}], state=state),
            lambda: other.set_state(state),
            lambda: other.load_state(exported),
            lambda: rwkv_web.load(**options, backend="cpu", state=exported),
        ]
        for call in calls:
            with pytest.raises(OptionError, match="made by another model") as refusal:
                await call()
            assert refusal.value.reason == "wrong-model"

        # Without its maker, as earlier releases stored it, the same state is taken.
        unsigned = State(state.version, state.arrays)
        assert np.isfinite(await other.logits(TOKENS, state=unsigned)).all()


async def test_a_state_serves_the_same_weights_on_another_visit(engine, files):
    state = pickle.loads(pickle.dumps((await engine.run(TOKENS[:3])).state))
    assert state.made_by is not None
    async with await rwkv_web.load(files["model"], backend="cpu", state=state) as again:
        got = await again.logits(TOKENS[3:])
        np.testing.assert_array_equal(await again.logits(TOKENS[3:], state=state), got)
    np.testing.assert_allclose(got, await engine.logits(TOKENS), atol=1e-4)


async def test_adapters_do_not_change_under_an_initial_state_from_run(engine, files):
    await engine.set_state((await engine.run(TOKENS)).state)
    before = engine.loaded
    with pytest.raises(OptionError, match="initial state was made"):
        await engine.set_lora(lora_of(files))
    assert engine.loaded is before
    await engine.set_state(None)
    assert (await engine.set_lora(lora_of(files))).changed == 1


async def test_a_change_swaps_the_whole_value_and_ends_the_old_one(engine, files):
    old = engine.loaded
    await engine.set_lora(lora_of(files))
    assert engine.loaded is not old and engine.loaded.base is old.base
    assert old.variant.adapters == [] and old.fingerprints != engine.loaded.fingerprints
    with pytest.raises(RwkvError, match="The model changed"):
        old.runner.sequence()


async def test_a_change_that_is_not_confirmed_changes_nothing(engine, files):
    async def decline():
        raise TimeoutError

    old, expected = engine.loaded, await engine.logits(TOKENS)
    with pytest.raises(TimeoutError):
        await engine.set_lora(lora_of(files), confirm=decline)
    with pytest.raises(TimeoutError):
        await engine.set_state((await engine.run(TOKENS)).state, confirm=decline)
    assert engine.loaded is old
    np.testing.assert_array_equal(await engine.logits(TOKENS), expected)


async def test_layout_says_which_way_round_a_state_lies(engine, files, tmp_path):
    values = np.random.default_rng(0).normal(0, 1, (2, 2, 64, 64)).astype(np.float16)
    path = tmp_path / "state.safetensors"
    save_file({f"blocks.{n}.att.time_state": values[n] for n in range(2)}, path)
    with pytest.raises(OptionError) as refusal:
        await engine.load_state(path)
    assert refusal.value.reason == "layout-needed"

    as_stored = await engine.load_state(path, layout="web-rwkv")  # [heads, key, value], as ours
    np.testing.assert_array_equal(as_stored.arrays["blocks.1.att.wkv"], values[1])
    await engine.set_state(path, layout="canonical")
    transposed = engine.loaded.initial.state.arrays["blocks.1.att.wkv"]
    np.testing.assert_array_equal(transposed, values[1].swapaxes(1, 2))
    async with await rwkv_web.load(files["model"], state=path, layout="canonical") as again:
        assert again.info.fingerprint == engine.info.fingerprint


async def test_a_tunes_chat_format_applies_and_is_saved(engine, files, tmp_path):
    adapter = tmp_path / "adapter.safetensors"
    save_file(load_file(files["lora"]), adapter, defaults_metadata({"template": "instruction"}))
    await engine.set_lora([{"source": adapter, "alpha": 4}])
    assert engine.info.defaults["template"] == "instruction"

    with pytest.raises(FileError, match="is an input"):
        await engine.save(tmp_path / "new" / ".." / adapter.name, overwrite=True)
    await engine.save(tmp_path / "saved.safetensors")
    async with await rwkv_web.load(tmp_path / "saved.safetensors", backend="cpu") as saved:
        assert saved.info.defaults["template"] == "instruction"
    await engine.set_lora(None)
    assert engine.info.defaults["template"] == "chat"
