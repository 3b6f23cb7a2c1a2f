"""A model, an adapter or a state is found under whatever prefix its names share."""

import numpy as np
import pytest

from rwkv_web import FileError
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.adapters import open_adapter, terms_of
from rwkv_web.checkpoint.tuned_states import open_tuned_state
from tests.checkpoint.compare import assert_holds
from tests.formats import writers
from tests.formats.writers import save_plain
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.releases import as_official, as_rwkv_rs
from tests.support.weights import random_weights, save_pth

pytestmark = pytest.mark.quick

V6 = random_weights("6", width=32, vocab=20)
V7 = random_weights("7", width=32, vocab=20)
ONES = np.ones((4, 4), np.float32)

PREFIXES = [
    "_forward_module.model.",
    "_orig_mod.",
    "rwkv.",
    "rwkv7.",
    "backbone.",
    "student.language_model._orig_mod.0.",
    "net/",
]
DIALECTS = {
    "blinkdl": (V6, dict),
    "official": (V7, as_official),
    "fla": (V7, writers.as_fla),
    "rwkv-rs": (V7, as_rwkv_rs),
    "transformers": (V6, writers.as_transformers),
}


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_model_in_any_dialect(tmp_path, dialect, prefix):
    weights, rename = DIALECTS[dialect]
    file = save_plain(under(prefix, rename(weights)), tmp_path / "model.safetensors")
    await assert_holds(await open_checkpoint(file), weights)


@pytest.mark.parametrize("head", ["head", "lm_head", "net.head", "net.lm_head"])
@pytest.mark.parametrize("dialect", ["blinkdl", "fla", "rwkv-rs", "transformers"])
async def test_a_body_under_a_new_name_with_the_head_outside(tmp_path, dialect, head):
    weights, rename = DIALECTS[dialect]
    body = {name: t for name, t in rename(weights).items() if not name.endswith("head.weight")}
    body = {name.removeprefix("model.").removeprefix("rwkv."): t for name, t in body.items()}
    tensors = under("net.decoder.", body) | {f"{head}.weight": weights["head.weight"]}
    await assert_holds(await open_checkpoint(save_plain(tensors, tmp_path / "model")), weights)


async def test_steps_that_pytorch_puts_inside_a_name(tmp_path):
    tensors = {name.replace(".att.", "._checkpoint_wrapped_module.att."): V7[name] for name in V7}
    await assert_holds(await open_checkpoint(save_pth(tensors, tmp_path / "model.pth")), V7)


async def test_an_encoder_or_a_copy_beside_the_model_is_left_out(tmp_path):
    encoder = {"vision.blocks.0.att.key.weight": ONES}
    average = under("ema.llm.", random_weights("7", width=32, vocab=20, seed=1))
    checkpoint = await open_checkpoint(
        save_plain(encoder | average | under("llm.", V7), tmp_path / "model")
    )
    assert checkpoint.extras.keys() == encoder.keys() | average.keys()
    np.testing.assert_array_equal(await checkpoint.tensors["emb.weight"].floats(), V7["emb.weight"])
    checkpoint.close()


async def test_of_two_models_neither_is_chosen(tmp_path):
    file = save_plain(under("actor.", V7) | under("critic.", V7), tmp_path / "model")
    with pytest.raises(FileError, match=r"more than once, under the prefixes actor\., critic\."):
        await open_checkpoint(file)


@pytest.mark.parametrize("prefix", PREFIXES)
async def test_an_adapter_and_a_state(tmp_path, prefix):
    pairs = random_pairs(V7, r"key\.weight|^head")
    adapter = await open_adapter(save_plain(keyed(pairs, prefix=prefix), tmp_path / "lora"))
    assert {term.name for term in terms_of(adapter)} == pairs.keys()
    adapter.close()

    state = random_state()
    opened = await open_tuned_state(save_plain(under(prefix, state), tmp_path / "state"))
    assert opened.tensors.keys() == state.keys()


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("blocks.", "h."),
        lambda name: name.replace(".att.", ".mixer.").replace(".ffn.", ".channel."),
        lambda name: name.replace("blocks.", "layers.").replace(".att.", ".self_attn."),
        lambda name: name.upper(),
    ],
)
async def test_unknown_names_are_shown_and_nothing_is_guessed(tmp_path, rename):
    tensors = {rename(name): tensor for name, tensor in V7.items()}
    with pytest.raises(FileError, match="not known here") as refusal:
        await open_checkpoint(save_plain(tensors, tmp_path / "model"))
    message = str(refusal.value).removesuffix("RWKV-4, 5, 6, 7 and 7a run here.")
    assert any(name in message for name in tensors.keys() - V7.keys())
    assert not any(guess in message for guess in ("RWKV-", "cut off", "transformer"))
    assert refusal.value.reason == "not-rwkv"
    assert refusal.value.details["seen"] in message
