import sys
from pathlib import Path
from unittest import mock

import numpy as np

import rwkv_web
from tests.support.weights import random_weights, save_pth

TOKENS = [3, 141, 59, 26, 53, 58, 97, 93, 23, 84]
EXACT = 2e-5  # float32 arithmetic on the same weights
COMMAND = [sys.executable, "-m", "rwkv_web", "convert"]
ENVIRONMENT = {"PYTHONPATH": str(Path(rwkv_web.__file__).parents[1])}


def model(version, name="model.pth", **sizes):
    """The weights, and the path of a bf16 file that holds them exactly."""
    weights = random_weights(version, **sizes)
    return weights, save_pth(weights, name)


async def logits_of(path, tokens=TOKENS, **options):
    """From NumPy, which rounds no activation, so that only the file is judged."""
    with mock.patch("rwkv_web.backends.cpu.backend.open_library", return_value=None):
        async with await rwkv_web.load(path, backend="cpu", **options) as engine:
            return await engine.logits(tokens, all=True)


def assert_same_tensors(got, expected):
    assert got.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(got[name], tensor, name, strict=True)


def torch_load(path):
    import torch

    tensors = torch.load(path, weights_only=True)
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def files_here():
    return sorted(str(path) for path in Path().rglob("*"))
