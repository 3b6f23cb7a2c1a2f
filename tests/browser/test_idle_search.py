"""The idle search in Chromium: Pyodide's event loop, and the Cache API."""

import pytest

PROGRAM = """
import asyncio
from unittest import mock
from rwkv_web.backends.webgpu import calibration, search_record
from rwkv_web.backends.webgpu.device import idle, open_device
from rwkv_web.backends.webgpu.shaders.shapes import SOFTWARE, HeadShape, Shape
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, running

device = await open_device()
choices = {"one": (Shape("matvec", 16),), "prompt_head": (HeadShape(parts=2, staged=4),)}
with (
    mock.patch.object(device, "software", False),
    mock.patch.multiple(search_record, HARDWARE=SOFTWARE, HARDWARE_CHOICES=choices),
    mock.patch.multiple(calibration, MIN_BYTES=0, BUDGET_SECONDS=-1, SAMPLES=1),
    mock.patch.object(idle, "IDLE_SECONDS", 0.05),
):
    async with running(awkward_weights("7", 32, 16, layers=1), "webgpu") as runner:
        record = search_record.SearchRecord.blank(device, runner.spec, runner.backend.weights)
        before = await all_logits(runner, [1, 2, 3])
        async with asyncio.timeout(100):
            while not device.idle.is_running:
                await asyncio.sleep(0.001)
            during = await all_logits(runner, [1, 2, 3])
            while await record.read() and record.unfinished:
                await asyncio.sleep(0.05)
[bool((before == during).all()), record.tried]
"""


@pytest.mark.full
def test_the_search_gives_way_to_a_request_and_then_ends(python):
    assert python(PROGRAM) == [True, {"one": 1, "prompt_head": 1}]
