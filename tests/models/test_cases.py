"""Logits from outside implementations. RWKV_WEB_CASES names their folder.

Every file is read on `cpu`. Past the reader, cases differ only by version and by weight type, so
the other ways of running take one case of each kind by default.
"""

import pytest

import rwkv_web
from tests.support.cases import case_params

DECODED = (
    "random-v4",
    "cpp-5v1-FP16",
    "random-v5.1",
    "cpp-5v2-Q5_0",
    "random-v6-state",
    "random-v7-lora",
    "random-v7a",
)
ON_WEBGPU = ("random-v4", "random-v5.1", "random-v6-lora", "random-v7-state", "random-v7-gguf-Q4_0")


async def check(case, backend, chunks):
    lora = [{"source": case.lora, "alpha": case.lora_alpha}] if case.lora else []
    engine = await rwkv_web.load(case.model, backend=backend, lora=lora, state=case.state)
    async with engine:
        for chunk in chunks:
            logits = await engine.logits(case.tokens, all=True, chunk=chunk)
            assert case.error(logits) <= case.tolerance


@pytest.mark.parametrize("case", case_params())
async def test_prefill_on_cpu(case):
    await check(case, "cpu", chunks=[None])


@pytest.mark.parametrize("case", case_params(by_default=DECODED))
async def test_decode_on_cpu(case):
    await check(case, "cpu", chunks=[1])


@pytest.mark.parametrize("case", case_params(by_default=ON_WEBGPU))
async def test_prefill_and_decode_on_webgpu(case):
    await check(case, "webgpu", chunks=[None, 1])
