"""Logits from outside implementations. RWKV_WEB_CASES names their folder."""

import pytest

import rwkv_web
from tests.support.cases import outside_cases


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
@pytest.mark.parametrize("case", outside_cases(), ids=lambda case: case.name)
async def test_case(case, backend):
    lora = [{"source": case.lora, "alpha": case.lora_alpha}] if case.lora else []
    async with await rwkv_web.load(
        case.model, backend=backend, lora=lora, state=case.state
    ) as engine:
        for chunk in (None, 1):
            error = case.error(await engine.logits(case.tokens, all=True, chunk=chunk))
            assert error <= (2e-3 if case.lora else case.tolerance)
