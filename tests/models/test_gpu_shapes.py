"""Whole models as a graphics card runs them: its tile shapes, and steps of 256 to 1,024 rows."""

import asyncio
from functools import partialmethod

import numpy as np
import pytest

import rwkv_web
from rwkv_web.backends.webgpu.backend import WebGpuBackend
from rwkv_web.backends.webgpu.device import open_device
from tests.support.cases import outside_cases
from tests.support.kernels import CARD_SHAPES, awkward_weights
from tests.support.oracle import official_logits
from tests.support.repeats import by_default
from tests.support.running import distance, some_tokens
from tests.support.weights import save_pth

pytestmark = pytest.mark.filterwarnings("ignore:This model has a vocabulary")

MERGED_TOLERANCE = 6e-4  # a matrix that is merged with a LoRA is rounded to f16
MODELS = [("7", 128, 64), ("6", 72, 24), ("4", 70, 0), ("5.1", 18, 6), ("7a", 48, 16)]


@pytest.fixture
async def card(monkeypatch):
    """`card(n)` makes loads take CARD_SHAPES[n]. It returns a list that gains each step's rows."""
    device, rows = await open_device(), []
    start, step = WebGpuBackend.__init__, WebGpuBackend.step
    monkeypatch.setattr(device, "software", False)

    def counted(backend, one):
        rows.append(len(one.tokens))
        return step(backend, one)

    def use(index):
        shapes = CARD_SHAPES[index % len(CARD_SHAPES)]
        monkeypatch.setattr(WebGpuBackend, "__init__", partialmethod(start, shapes=shapes))
        monkeypatch.setattr(WebGpuBackend, "step", counted)
        return rows

    return use


@pytest.mark.parametrize("index", by_default([0, 1], range(max(len(MODELS), len(CARD_SHAPES)))))
async def test_every_choice_matches_the_official_package(card, tmp_path, index):
    rows, version = card(index), MODELS[index % len(MODELS)]
    weights = awkward_weights(*version, ffn=4 * version[1])
    # These two are f16, so that one value matrix lies in strips and some dispatches mix types.
    for name in ("blocks.0.ffn.value.weight", "blocks.1.att.key.weight"):
        weights[name] = weights[name].astype(np.float16)
    step_tokens = CARD_SHAPES[index % len(CARD_SHAPES)].step.tokens
    tokens = some_tokens(step_tokens + 7)
    expected = official_logits(weights, tokens)
    async with await rwkv_web.load(save_pth(weights, tmp_path / "m.pth"), backend="webgpu") as e:
        assert distance(await e.logits(tokens, all=True), expected) < 1e-5
        assert distance(await e.logits(tokens[:3], all=True, chunk=1), expected[:3]) < 1e-5
    assert rows == [step_tokens, 7, 1, 1, 1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("index", "case"), list(enumerate(outside_cases())), ids=[c.name for c in outside_cases()]
)
async def test_outside_case(card, index, case):
    """The cases take the choices in turn. Four sequences of 70 tokens fill a default step."""
    rows = card(index)
    lora = [{"source": case.lora, "alpha": case.lora_alpha}] if case.lora else []
    async with await rwkv_web.load(case.model, backend="webgpu", lora=lora, state=case.state) as e:
        results = await asyncio.gather(*(e.logits(case.tokens, all=True) for _ in range(4)))
        results += [await e.logits(case.tokens, all=True, chunk=chunk) for chunk in (1, 7)]
    assert max(map(case.error, results)) <= (MERGED_TOLERANCE if case.lora else case.tolerance)
    assert max(rows) == min(CARD_SHAPES[index % len(CARD_SHAPES)].step.tokens, 4 * len(case.tokens))
