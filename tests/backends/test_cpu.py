"""The cpu back end in native Python."""

from unittest import mock

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.cpu.backend import CpuBackend
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.models.hooks import with_hooks
from rwkv_web.models.model import build_model
from rwkv_web.models.weights import Weights
from tests.support.kernels import awkward_weights


async def test_numpy_decodes_each_matrix_once_through_reloads_and_more_slots():
    checkpoint = checkpoint_of(awkward_weights("7", 40, 8))
    loading = with_hooks(build_model(checkpoint), []), Weights(checkpoint), lambda *_: None
    step = Step(np.array([1], np.uint32), [Run(0, 0, 1)], [0], frozenset(["logits"]))
    backend = CpuBackend(NumpyKernels())
    with mock.patch.object(PackedMatrix, "floats", autospec=True) as floats:
        floats.side_effect = lambda matrix: matrix.take(slice(None))
        await backend.load(*loading)
        await backend.step(step)
        at_first = floats.call_count
        for change in (backend.reserve(4), backend.load(*loading)):
            await change
            await backend.step(step)
    assert floats.call_count == at_first > 10
