"""The official `rwkv` package as a reference, for every version in one process."""

import importlib.util
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import ArrayLike

from rwkv_web.arrays import Floats
from tests.support.weights import save_pth


def official_logits(
    weights: Mapping[str, Floats], tokens: Iterable[int], state: Sequence[Floats] | None = None
) -> Floats:
    """The logits after each token, [tokens, outputs].

    `state` holds each layer's initial `time_state`, [heads, value, key], for versions 5 to 7.
    """
    model = OfficialModel(weights)
    logits, _ = model.forward(tokens, None if state is None else model.tuned_state(state))
    return logits


def relative_error(got: ArrayLike, expected: ArrayLike) -> float:
    """norm(got - expected) / norm(expected). The shapes must be equal: nothing is broadcast."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    if got.shape != expected.shape:
        raise ValueError(f"got the shape {got.shape}, expected {expected.shape}")
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    # NaN compares false with everything, so `max` of several errors could hide it.
    return float("inf") if np.isnan(error) else error


class OfficialModel:
    """A model loaded once, for a test that generates.

    It runs on a float32 copy: given bf16, the package rounds the normalised embeddings to bf16.
    It drops every unit axis, so it cannot run a low-rank width of 1, or one head in 5.0 and 5.1.
    """

    def __init__(self, weights: Mapping[str, Floats]) -> None:
        self._version_7 = "blocks.0.att.r_k" in weights
        deep_embed = "blocks.0.ffn.s_emb.weight" in weights
        self._environment = _environment(self._version_7, deep_embed)
        module = _model_module(self._version_7, deep_embed)
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            mock.patch.dict(os.environ, self._environment),
        ):
            path = save_pth(weights, Path(folder) / "model.pth", "f32")
            self._model = module.RWKV(str(path.with_suffix("")), "cpu fp32")

    def forward(
        self, tokens: Iterable[int], state: list[Any] | None = None
    ) -> tuple[Floats, list[Any]]:
        """The logits after each token, and the package's state after the last."""
        ids = [int(token) for token in tokens]
        # The package replaces the entries of the list that it is given.
        state = None if state is None else list(state)
        with mock.patch.dict(os.environ, self._environment):
            logits, new_state = self._model.forward(ids, state, full_output=True)
        return logits.numpy().reshape(len(ids), -1), new_state

    def tuned_state(self, time_states: Sequence[Floats]) -> list[Any]:
        """The package's state for one [heads, value, key] matrix a layer and no previous token."""
        import torch

        state = []
        for time_state in time_states:
            matrix = torch.tensor(time_state, dtype=torch.float32)
            if not self._version_7:
                matrix = matrix.transpose(1, 2).contiguous()
            width = self._model.args.n_embd
            state += [torch.zeros(width), matrix, torch.zeros(width)]
        return state


def _environment(version_7: bool, deep_embed: bool) -> dict[str, str]:
    return {
        "RWKV_JIT_ON": "0",
        "RWKV_CUDA_ON": "0",
        "RWKV_V7_ON": str(int(version_7)),
        "RWKV_DE_VERSION": str(int(deep_embed)),
    }


@cache
def _model_module(version_7: bool, deep_embed: bool) -> ModuleType:
    """A private copy of `rwkv.model`, which settles on one architecture as it is imported."""
    import torch

    torch.set_num_threads(1)
    spec = importlib.util.find_spec("rwkv.model")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    vars(module)["print"] = lambda *_, **__: None
    # Version 7 ignores RWKV_JIT_ON, and compiling takes longer than any of these runs.
    without_jit = mock.patch.multiple(
        torch.jit,
        ScriptModule=torch.nn.Module,
        script=lambda function: function,
        script_method=lambda method: method,
    )
    with mock.patch.dict(os.environ, _environment(version_7, deep_embed)), without_jit:
        spec.loader.exec_module(module)
    # The loader collects garbage after every layer, which is slow in a large test process.
    vars(module)["gc"] = SimpleNamespace(collect=lambda: None)
    return module
