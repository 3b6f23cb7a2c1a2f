"""What the converter's tests share."""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rwkv_web
from rwkv_web.backends.cpu.backend import CpuBackend
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from tests.support.weights import random_weights, save_pth

TOKENS = [3, 141, 59, 26, 53, 58, 97, 93, 23, 84]
EXACT = 2e-5  # float32 arithmetic on the same weights
COMMAND = [sys.executable, "-m", "rwkv_web", "convert"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(rwkv_web.__file__).parents[1])}


def model(version, name="model.pth", **sizes):
    """The weights, and the path of a bf16 file that holds them exactly."""
    weights = random_weights(version, **sizes)
    return weights, save_pth(weights, name)


async def logits_of(path, tokens=TOKENS, **options):
    """From NumPy, which rounds no activation, so that only the file is judged."""
    on_numpy = CpuBackend(NumpyKernels())
    with mock.patch("rwkv_web.backends.cpu.backend.CpuBackend", return_value=on_numpy):
        async with await rwkv_web.load(path, backend="cpu", **options) as engine:
            return await engine.logits(tokens, all=True)


def llama_program(name):
    """The path of one of llama.cpp's programs. The test is skipped where it is not installed."""
    program = shutil.which(name, path=os.environ.get("RWKV_WEB_LLAMA_CPP"))
    if program is None:
        pytest.skip(f"{name} is neither in the folder RWKV_WEB_LLAMA_CPP nor on the PATH")
    return program


def assert_same_tensors(got, expected):
    assert got.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(got[name], tensor, name, strict=True)


def torch_load(path):
    import torch

    tensors = torch.load(path, weights_only=True)
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def files_here():
    return sorted(path.as_posix() for path in Path().rglob("*"))
