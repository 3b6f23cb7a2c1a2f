"""Random adapters and tuned states as their trainers save them, and merging in plain NumPy."""

import json
import re

import numpy as np

from tests.support.weights import save_pth, save_safetensors

PROJECTION = r"\.(att|ffn)\.(key|value|receptance|gate|output)\.weight"


def _halves(random, deviation, *shape):
    return random.normal(0, deviation, shape).astype(np.float16).astype(np.float32)


def random_pairs(weights, pattern=PROJECTION, rank=4, seed=1):
    """{the base's name: (A [rank, in], B [out, rank])}"""
    random = np.random.default_rng(seed)
    return {
        name: (
            _halves(random, matrix.shape[1] ** -0.5, rank, matrix.shape[1]),
            _halves(random, 0.1, matrix.shape[0], rank),
        )
        for name, matrix in weights.items()
        if re.search(pattern, name)
    }


def trained_further(weights, pattern, seed=2):
    """Some of the base's tensors, moved a little."""
    random = np.random.default_rng(seed)
    return {
        name: (tensor + _halves(random, 0.05, *tensor.shape)).astype(np.float16).astype(np.float32)
        for name, tensor in weights.items()
        if re.search(pattern, name)
    }


def random_state(layers=2, heads=4, size=16, seed=3):
    """Under a trainer's names, [heads, value, key]."""
    random = np.random.default_rng(seed)
    names = [f"blocks.{layer}.att.time_state" for layer in range(layers)]
    return {name: _halves(random, 0.5, heads, size, size) for name in names}


def merged(weights, pairs, alpha, whole=None):
    result = weights | (whole or {})
    for name, (a, b) in pairs.items():
        result[name] = result[name] + alpha / len(a) * b @ a
    return result


def keyed(pairs, first=".lora_A", second=".lora_B", prefix=""):
    return {
        prefix + name.removesuffix(".weight") + ending: factor
        for name, pair in pairs.items()
        for ending, factor in zip((first, second), pair, strict=True)
    }


def save_peft(folder, pairs, config, whole=None):
    """`pairs` and `whole` go by the names that the base has in its own dialect."""
    folder.mkdir()
    prefix = "base_model.model."
    tensors = keyed(pairs, ".lora_A.weight", ".lora_B.weight", prefix)
    tensors |= {prefix + name: tensor for name, tensor in (whole or {}).items()}
    save_safetensors(tensors, folder / "adapter_model.safetensors", "f32", {"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", **config}))
    return folder


def save_st(tensors, path, old=False):
    """What web-rwkv's converter makes of a `.pth`. `old` is that of 0.6.8."""
    renames = {"time_faaaa": "time_first", "time_maa": "time_mix"}
    renames |= {"lora_A": "lora.0", "lora_B": "lora.1"}
    is_5_1 = np.ndim(tensors.get("blocks.0.att.time_faaaa")) == 1
    result = {}
    for name, tensor in tensors.items():
        if is_5_1 and re.search("time_(decay|faaaa)$", name) and not old:
            tensor = np.repeat(tensor[:, None], 16, 1)
        for before, after in renames.items():
            name = name.replace(before, after)
        if re.search(r"time_(mix|decay)_w[12]", name):
            tensor = tensor.swapaxes(0, 1) if old else tensor.swapaxes(-1, -2)
        elif re.search(r"\.[wavg][12]$|lora\.0|time_state", name) and not old:
            tensor = tensor.swapaxes(-1, -2)
        result[name] = tensor
    return save_safetensors(result, path, "f16", {"format": "pt"})


def pissa_files(weights, folder, rank=4, deviation=0.02):
    """The trained file and the start of a run of RWKV-PEFT, and the weights that they mean."""
    random, started, trained = np.random.default_rng(6), {}, {}
    expected = dict(weights)
    for name in random_pairs(weights):
        u, s, v = np.linalg.svd(weights[name], full_matrices=False)
        a, b = started[name] = np.sqrt(s[:rank, None]) * v[:rank], u[:, :rank] * np.sqrt(s[:rank])
        trained[name] = [factor + _halves(random, deviation, *factor.shape) for factor in (a, b)]
        expected[name] = weights[name] - b @ a + trained[name][1] @ trained[name][0]
    folder.mkdir()
    start = keyed(started, ".init_lora_A", ".init_lora_B", "model.")
    return (
        save_pth(keyed(trained), folder / "rwkv-0.pth", "f32"),
        save_pth(start, folder / "init_pissa.pth", "f32"),
        expected,
    )


def random_shifts(layers=2, width=64, seed=8):
    random = np.random.default_rng(seed)
    names = [f"blocks.{n}.{mixer}.ts_state" for n in range(layers) for mixer in ("att", "ffn")]
    return {name: _halves(random, 1, width) for name in names}
