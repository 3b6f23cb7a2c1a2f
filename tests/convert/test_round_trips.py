"""Through every format and back into the engine, against the official package."""

import re

import gguf
import numpy as np
import pytest
import torch

from rwkv_web import convert
from tests.convert.helpers import EXACT, TOKENS, logits_of, model
from tests.formats import writers
from tests.support import adapters
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import VERSIONS, random_weights, save_pth

OUTPUTS = {
    "st": "out.st",
    "st-0.6.8": "out.st",
    "pth": "out.pth",
    "safetensors": "out.safetensors",
    "saved": "out.safetensors",
    "fla": "out",
    "gguf": "out.gguf",
    "rwkv7c": "out.bin",
}
ONLY = {"fla": ("6", "7"), "gguf": ("6", "7"), "rwkv7c": ("7", "7a")}
HOLD_A_STATE = [to for to in OUTPUTS if to not in ONLY]
PROJECTION = r"\.(receptance|key|value|gate|output)\.weight"


def as_f16(weights, pattern=""):
    return {
        name: tensor.astype(np.float16).astype(np.float32) if re.search(pattern, name) else tensor
        for name, tensor in weights.items()
    }


@pytest.mark.parametrize("version", VERSIONS)
async def test_every_format_gives_the_logits_of_the_source(version):
    weights, source = model(version)
    expected = official_logits(weights, TOKENS)
    for to, name in OUTPUTS.items():
        if version not in ONLY.get(to, VERSIONS):
            continue
        await convert(source, f"{to}/{name}", to=to)
        rounded = expected
        if to.startswith("st") and version == "5.0":  # f16 holds the bonus, not its logarithm
            bonuses = {
                name.replace("first", "faaaa"): np.exp(tensor) if "first" in name else tensor
                for name, tensor in weights.items()
            }
            rounded = official_logits(as_f16(bonuses), TOKENS)
        assert relative_error(await logits_of(f"{to}/{name}"), rounded) < EXACT, to


@pytest.mark.parametrize("version", ["6", "7"])
@pytest.mark.parametrize("dtype", ["Q8_0", "Q4_0"])
async def test_a_quantised_gguf_is_the_weights_as_the_gguf_package_rounds_them(version, dtype):
    weights, source = model(version)
    await convert(source, "out.gguf", dtype=dtype)
    for name, tensor in weights.items():
        if re.search(rf"{PROJECTION}|^emb|^head", name):
            kind = gguf.GGMLQuantizationType["Q8_0" if name == "head.weight" else dtype]
            weights[name] = gguf.dequantize(gguf.quantize(tensor, kind), kind)
    assert relative_error(await logits_of("out.gguf"), official_logits(weights, TOKENS)) < EXACT


@pytest.mark.parametrize(("dtype", "kind"), [("f16", torch.half), ("bf16", torch.bfloat16)])
async def test_a_narrower_type_rounds_as_torch_does(dtype, kind):
    weights = {name: t * np.float32(1.003) for name, t in random_weights("7").items()}
    await convert(save_pth(weights, "in.pth", "f32"), "out.pth", dtype=dtype)
    for name, tensor in torch.load("out.pth", weights_only=True).items():
        assert tensor.dtype == kind
        assert torch.equal(tensor, torch.from_numpy(weights[name]).to(kind)), name


@pytest.mark.parametrize("quant", ["int8", "nf4", "sf4"])
async def test_a_saved_model_is_what_the_engine_quantises_at_load(quant):
    _, source = model("7", width=128)
    result = await convert(source, "out.safetensors", quant=quant)
    assert result.to == "saved"
    assert quant.upper() in {tensor.dtype for tensor in result.tensors}
    expected = await logits_of(source, quant=quant)
    assert relative_error(await logits_of("out.safetensors"), expected) < EXACT
    await convert("out.safetensors", "back.pth")
    assert relative_error(await logits_of("back.pth"), expected) < EXACT


@pytest.mark.parametrize("version", ["5.2", "6", "7"])
async def test_an_adapter_and_a_state_are_merged(version):
    weights, source = model(version)
    pairs, state = adapters.random_pairs(weights), adapters.random_state()
    lora = [{"source": save_pth(adapters.keyed(pairs), "lora.pth", "f32"), "alpha": 8}]
    save_pth(state, "state.pth", "f32")
    merged = adapters.merged(weights, pairs, 8)
    expected = official_logits(as_f16(merged, PROJECTION), TOKENS, list(state.values()))
    for to in HOLD_A_STATE:
        await convert(source, f"{to}/{OUTPUTS[to]}", to=to, lora=lora, state="state.pth")
        assert relative_error(await logits_of(f"{to}/{OUTPUTS[to]}"), expected) < 5 * EXACT, to
    await convert(source, "exact.pth", lora=lora, dtype="f32")
    assert relative_error(await logits_of("exact.pth"), official_logits(merged, TOKENS)) < EXACT


async def test_square_factors_open_rightly_whatever_the_file_is_called():
    weights, source = model("7", ranks=dict.fromkeys("wavg", 64))
    expected = official_logits(weights, TOKENS)
    for to, name in [("st", "a.safetensors"), ("st-0.6.8", "b.st"), ("safetensors", "c.st")]:
        await convert(source, name, to=to)
        assert relative_error(await logits_of(name), expected) < EXACT, to


async def test_rwkv_6_is_rescaled_in_a_gguf_and_restored_from_it():
    weights, source = model("6", layers=7)
    await convert(source, "out.gguf", dtype="f32")
    stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader("out.gguf").tensors}
    for name, tensor in writers.as_llamacpp(weights, rescale=6).items():
        np.testing.assert_array_equal(stored.pop(name).ravel(), tensor.ravel(), name)
    assert not stored
    await convert("out.gguf", "back.pth")
    assert relative_error(await logits_of("back.pth"), official_logits(weights, TOKENS)) < EXACT
