"""Faults and leaks of the browser's device."""

import pytest

from tests.support.repeats import by_default

PRELUDE = """
import rwkv_web
from rwkv_web.backends.webgpu.device import open_device

async def failure(call):
    try:
        await call
    except rwkv_web.RwkvError as error:
        return error.code, str(error)

device = await open_device()
"""


@pytest.fixture
def run(python):
    return lambda code, **variables: python(PRELUDE + code, **variables)


@pytest.mark.parametrize("stage", by_default(["kernels"], ["weights", "kernels"]))
def test_a_device_lost_in_mid_load_is_named_and_loading_again_works(run, stage):
    (code, message), finite = run(
        """
lose = lambda now, *_: now == stage and device.gpu.destroy()
lost = await failure(rwkv_web.load(backend="webgpu", on_progress=lose))
async with await rwkv_web.load(backend="webgpu") as engine:
    logits = await engine.logits([72, 105])
lost, bool(abs(logits).max() < 1e3)
""",
        stage=stage,
    )
    assert code == "device-lost" and "Load the model again" in message and finite


def test_a_device_lost_in_mid_answer_ends_the_stream_with_its_cause(run):
    first, later = run("""
async def answer(engine):
    messages = [{"role": "user", "content": "Tell me a story"}]
    async for _ in await engine.chat.completions.create(messages=messages, stream=True):
        device.gpu.destroy()

async with await rwkv_web.load(backend="webgpu") as engine:
    failures = await failure(answer(engine)), await failure(engine.logits([1]))
failures
""")
    assert first[0] == later[0] == "device-lost"


def test_an_allocation_that_fails_late_is_out_of_memory(run):
    (code, message), held = run("""
from pyodide.code import run_js

# As a full GPU does it: the call returns, and the error scope has the error.
run_js('''(device) => {
  const pop = device.popErrorScope;
  device.popErrorScope = () => {
    delete device.popErrorScope;
    return pop.call(device).then(() => new GPUOutOfMemoryError("full"));
  };
}''')(device.gpu)
before = device.counts["buffer_bytes"]
await failure(rwkv_web.load(backend="webgpu")), device.counts["buffer_bytes"] - before
""")
    assert code == "out-of-memory" and "int8" in message and held == 0


def test_a_step_whose_buffer_was_refused_works_the_next_time(run):
    (code, _), finite = run("""
from pyodide.code import run_js

async with await rwkv_web.load(backend="webgpu") as engine:
    run_js('''(device) => {
      device.createBuffer = (options) => {
        delete device.createBuffer;
        return device.createBuffer({ ...options, usage: 0 });
      };
    }''')(device.gpu)
    refused = await failure(engine.logits([72]))
    logits = await engine.logits([72])
refused, bool(abs(logits).max() < 1e3)
""")
    assert code == "device" and finite


def test_a_browser_that_rejects_the_request_for_an_adapter_gets_the_cpu(run):
    backend, (code, message) = run("""
from pyodide.code import run_js
from rwkv_web.backends import open_backend
from rwkv_web.backends.webgpu import device as devices

run_js('''navigator.gpu.requestAdapter = async () => {
  throw new DOMException("WebGPU is disabled by blocklist.", "NotSupportedError");
}''')
devices.current = None
try:
    outcome = (await open_backend("auto")).name, await failure(open_backend("webgpu"))
finally:
    devices.current = device
    run_js("delete navigator.gpu.requestAdapter")
outcome
""")
    assert backend == "cpu" and code == "device" and "blocklist" in message


def test_a_hook_that_does_not_compile_leaves_the_device_usable(run):
    (code, message), same = run("""
async with await rwkv_web.load(backend="webgpu") as engine:
    before = await engine.logits([1, 2])
    hooks = [rwkv_web.Hook(point, wgsl="b = 1.0;") for point in ("att.adapt", "att.gate")]
    refused = await failure(engine.set_hooks(hooks))
    same = bool((await engine.logits([1, 2]) == before).all())
refused, same
""")
    assert code == "option" and "unresolved" in message and same


@pytest.mark.full
def test_loads_and_steps_leave_the_heap_and_the_buffers_flat(run):
    before, after = run("""
import gc
from rwkv_web.benchmark import heap_bytes
from tests.support.running import running
from tests.support.weights import random_weights

async def use(loads, steps):
    for _ in range(loads):
        weights = random_weights("4", layers=1, width=8, vocab=8)
        async with running(weights, "webgpu") as runner, runner.sequence() as sequence:
            for step in range(steps):
                await sequence.predict([step % 8])
    gc.collect()
    return heap_bytes(), device.counts["buffer_bytes"], len(gc.get_objects())

await use(2, 20), await use(20, 50)
""")
    assert after[:2] == before[:2] and after[2] - before[2] < 200
