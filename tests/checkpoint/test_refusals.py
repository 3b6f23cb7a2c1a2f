"""Files that cannot be loaded are refused with their cause."""

import re

import gguf
import numpy as np
import pytest
import torch

from rwkv_web.checkpoint import checkpoint_of, open_checkpoint
from rwkv_web.errors import FileError
from rwkv_web.sources import MemorySource
from tests.formats import writers
from tests.formats.writers import save_plain
from tests.support.weights import VERSIONS, random_weights

pytestmark = pytest.mark.quick

ONES = np.ones((4, 4), np.float32)


def model(version="7", layers=2):
    return random_weights(version, layers=layers, width=32, head_size=8, vocab=20)


@pytest.mark.parametrize("version", VERSIONS)
def test_any_missing_or_misshapen_tensor_is_named(version):
    weights = model(version, layers=3)
    for name, tensor in weights.items():
        if name.startswith(("blocks.1", "blocks.2")) == name.startswith("blocks.2"):
            continue
        pattern = re.escape(name.replace("time_first", "time_") if version == "5.0" else name)
        with pytest.raises(FileError, match=f"missing the tensor {pattern}"):
            checkpoint_of({key: value for key, value in weights.items() if key != name})
        with pytest.raises(FileError, match=f"tensor {pattern}.* has the shape"):
            checkpoint_of(weights | {name: tensor[..., :-1]})


@pytest.mark.parametrize("name", ["emb.weight", "head.weight", "ln_out.bias", "blocks.0.ln0.bias"])
def test_the_odd_one_out_is_blamed_even_if_it_comes_first(name):
    weights = model()
    with pytest.raises(FileError, match=f"tensor {name} has the shape"):
        checkpoint_of(weights | {name: weights[name][..., :-1]})


async def test_a_tensor_is_called_by_the_files_own_name(tmp_path):
    weights = writers.as_fla(model(), fused=True)
    name = "model.layers.1.attn.x_x"
    with pytest.raises(FileError, match=rf"{name} has the shape \[5, 32\]"):
        await open_checkpoint(save_plain(weights | {name: weights[name][1:]}, tmp_path / "a"))
    del weights["model.layers.1.attn.k_proj.weight"]
    with pytest.raises(FileError, match=r"layers\.1\.attn\.k_proj\.weight \(blocks\.1\.att\.key"):
        await open_checkpoint(save_plain(weights, tmp_path / "a"))


async def test_factors_that_disagree_on_their_layout(tmp_path):
    weights = model()
    for name in ("blocks.1.att.a1", "blocks.1.att.a2"):
        weights[name] = weights[name].T
    with pytest.raises(FileError, match=r"blocks\.1\.att\.a1 has the shape"):
        await open_checkpoint(save_plain(weights, tmp_path / "model.st"))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"model.layers.0.self_attn.q_proj.weight": ONES}, "a transformer"),
        ({"h.0.attn.c_attn.weight": ONES, "wte.weight": ONES}, "a transformer"),
        ({"backbone.layers.0.mixer.A_log": ONES}, "Mamba"),
        ({"conv1.weight": ONES}, "another architecture.*conv1.weight"),
        (model("7a") | {"blocks.0.qkv.qq.weight": ONES}, "RWKV-7b"),
        (writers.as_fla(model()) | {"model.layers.2.attn.q_proj.weight": ONES}, "a hybrid"),
        (model("4") | {"head_q.weight": ONES}, "variant of RWKV.*head_q"),
        (model("4") | {"blocks.0.ffnPre.key.weight": ONES}, "variant of RWKV.*ffnPre"),
        ({f"blocks.0.att.key.lora_{half}": ONES for half in "AB"}, "a LoRA adapter"),
        ({"emb.weight": ONES, "blocks.0.att.key.lora_A.weight": ONES}, "a LoRA adapter"),
        ({"blocks.0.att.time_state": ONES}, "a tuned state"),
        ({}, "holds no tensors"),
        (model() | {"module.emb.weight": ONES}, "emb.weight twice"),
        (model() | {"blocks.999999.ln1.bias": ONES}, "over the limit of 1,024"),
        (model() | {"blocks.0.att.time_state": ONES}, "missing the tensor blocks.1.att.time_state"),
        (model() | {"head.weight": np.ones((21, 32))}, "head.weight has 21 rows"),
        (writers.as_fla(model()) | {"text_embedder.weight": ONES}, "missing.*tts_tag_embedder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_does_not_run_is_named(tmp_path, tensors, message):
    with pytest.raises(FileError, match=message):
        await open_checkpoint(save_plain(tensors, tmp_path / "model"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "rwkv7", "attn": {"layers": [1]}}', r"a hybrid \(rwkv7\)"),
        ('{"num_hidden_layers": 3}', "should have 3 layers"),
        ('{"model_type": ', r"config\.json is damaged"),
    ],
)
async def test_what_the_config_rules_out(tmp_path, config, message):
    save_plain(writers.as_fla(model()), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(FileError, match=message):
        await open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "tensor", "message"),
    [
        ("llama", "blk.0.attn_q.weight", r"a transformer \(llama\)"),
        ("rwkv6qwen2", "blk.0.time_mix_w1.weight", r"a hybrid \(rwkv6qwen2\)"),
        ("whisper", "conv.weight", r"another architecture \(whisper\)"),
    ],
)
async def test_a_gguf_of_another_architecture(tmp_path, architecture, tensor, message):
    writer = gguf.GGUFWriter(tmp_path / "model", architecture)
    kind = gguf.GGMLQuantizationType.IQ2_XS
    writer.add_tensor(tensor, np.zeros((1, 74), np.uint8), raw_dtype=kind)
    with pytest.raises(FileError, match=message):
        await open_checkpoint(writers.finish_gguf(writer, tmp_path / "model"))


async def test_what_torch_can_hold_but_weights_cannot(tmp_path):
    tensors = {name: torch.from_numpy(tensor) for name, tensor in model().items()}
    for change, message in [
        ({"_strategy": "cpu fp32"}, "converted by the rwkv package"),
        ({"head.weight": tensors["head.weight"].to(torch.int8)}, "head.weight as I8"),
    ]:
        torch.save(tensors | change, tmp_path / "model.pth")
        with pytest.raises(FileError, match=message):
            await open_checkpoint(tmp_path / "model.pth")


async def test_a_refused_file_is_closed():
    class Watched(MemorySource):
        closed = False

        def close(self):
            self.closed = True

    source = Watched(b"<html>")
    with pytest.raises(FileError):
        await open_checkpoint(source)
    assert source.closed
