"""A tensor that a model does not use is refused, or named in a warning."""

import numpy as np
import pytest
import torch

import rwkv_web
from rwkv_web import FileError, LoadWarning
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.weights import random_weights, save_pth, save_safetensors

BASE = random_weights("7", vocab=256)
TOWER = {
    "vit.encoder.layers.0.self_attn.q_proj.weight": np.ones((8, 8)),
    "vit.encoder.layers.0.self_attn.q_proj.lora_A": np.ones((2, 8)),
    "proj.weight": np.ones((64, 8)),
}


async def loaded(model):
    async with await rwkv_web.load(model, backend="cpu") as engine:
        return engine.info, await engine.logits([1, 2])


@pytest.mark.parametrize("prefix", ["", "rwkv."])
async def test_a_vision_tower_is_warned_of(prefix, tmp_path):
    plain, expected = await loaded(save_pth(BASE, tmp_path / "plain.pth"))
    file = save_pth({prefix + name: t for name, t in BASE.items()} | TOWER, tmp_path / "visual.pth")
    for _ in range(2):
        with pytest.warns(LoadWarning, match=r"visual\.pth.*q_proj.*proj\.weight") as issued:
            info, logits = await loaded(file)
    assert [str(warning.message) for warning in issued] == info.warnings
    assert (await rwkv_web.inspect(file)).warnings == info.warnings and plain.warnings == []
    np.testing.assert_array_equal(logits, expected)


async def test_weights_elsewhere_in_the_pickle_or_the_folder_are_warned_of(tmp_path):
    weights = {name: torch.tensor(values) for name, values in BASE.items()}
    torch.save({"state_dict": weights, "ema": {"w": torch.ones(4)}}, tmp_path / "last.ckpt")
    with pytest.warns(LoadWarning, match="ema/w"):
        await loaded(tmp_path / "last.ckpt")
    result = await rwkv_web.convert(tmp_path / "last.ckpt", tmp_path / "folder/model.safetensors")
    assert "ema/w" in result.warnings[0]

    save_safetensors(keyed(random_pairs(BASE)), tmp_path / "folder/adapter_model.safetensors")
    save_pth(TOWER, tmp_path / "folder/optimizer.pt")
    with pytest.warns(LoadWarning, match=r"not applied: adapter_model\.safetensors\.$"):
        await loaded(tmp_path / "folder")


@pytest.mark.parametrize("to", ["pth", "st", "fla"])
@pytest.mark.parametrize("ending", ["bias", "weight_scale", "lora_magnitude_vector.default.weight"])
async def test_a_tensor_that_belongs_to_a_layer_is_refused(to, ending, tmp_path):
    from safetensors.numpy import load_file

    plain = save_pth(BASE, tmp_path / "plain.pth", "f32")
    written = (await rwkv_web.convert(plain, tmp_path / "out", to=to)).files[0].name
    weights = BASE if to == "pth" else load_file(written)
    name = ("model.layers.1.attn.k_proj." if to == "fla" else "blocks.1.att.key.") + ending
    save = save_pth if to == "pth" else save_safetensors
    with pytest.raises(FileError, match=name):
        await loaded(save(weights | {name: np.ones(64)}, tmp_path / "model"))
    if ending == "bias":
        with pytest.warns(LoadWarning, match=name):
            await loaded(save(weights | {name: np.zeros(64)}, tmp_path / "model"))


@pytest.mark.parametrize(
    ("version", "more", "message"),
    [
        ("4", random_state(), "time_state"),
        ("7", {"blocks.0.att.time_offset": np.ones((4, 16, 16))}, "time_offset"),
        (
            "7",
            {"blocks.0.ffn.ts_state": np.ones(64)},
            r"missing the tensor blocks\.1\.ffn\.ts_state",
        ),
    ],
)
async def test_a_state_that_cannot_be_applied_is_refused(version, more, message, tmp_path):
    with pytest.raises(FileError, match=message):
        await loaded(save_pth(random_weights(version) | more, tmp_path / "model.pth"))


@pytest.mark.parametrize(
    "name", ["ffn.expert_0.key.lora_A", "att.w1.lora_A", "att.key_lora_A", "adapter.down.weight"]
)
async def test_an_adapter_of_another_kind_in_a_layer_is_refused(name, tmp_path):
    file = save_pth(BASE | {f"blocks.0.{name}": np.ones((4, 64))}, tmp_path / "model.pth")
    with pytest.raises(FileError, match=f"holds the tensor blocks.0.{name}"):
        await loaded(file)


@pytest.mark.parametrize("key", ["tuned", "lora_args"])
@pytest.mark.parametrize("more", [keyed(random_pairs(BASE)), random_state()], ids=["lora", "state"])
async def test_an_adapter_or_a_state_in_a_dictionary_of_its_own_is_refused(key, more, tmp_path):
    weights, trained = ({n: torch.tensor(t) for n, t in part.items()} for part in (BASE, more))
    torch.save({"state_dict": weights, key: trained}, file := tmp_path / "last.ckpt")
    with pytest.raises(FileError, match=f"{key}/{next(iter(more))}"):
        await loaded(file)
    torch.save({"state_dict": weights, "optimizer": {"average": trained}}, file)
    assert (await rwkv_web.inspect(file)).warnings == []
