"""Limits, counts, faults and leaks of the WebGPU back end."""

import gc
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import rwkv_web
from rwkv_web import DeviceError, FileError, OutOfMemoryError
from rwkv_web.backends.cpu import backend as cpu
from rwkv_web.backends.webgpu import device as devices
from rwkv_web.backends.webgpu.device import native, open_device
from rwkv_web.backends.webgpu.device.base import memory_error
from rwkv_web.checkpoint.edits import Blend
from rwkv_web.formats.tensor import Tensor
from tests.support.kernels import awkward_weights
from tests.support.repeats import by_default
from tests.support.running import all_logits, distance, logits_of, running, some_tokens
from tests.support.weights import random_weights

TOKENS = some_tokens(9)


@pytest.mark.parametrize(
    ("version", "width", "head_size", "most"),
    [("4", 70, 0, 7), ("5.2", 32, 32, 7), ("6", 72, 24, 10), ("7", 40, 8, 8), ("7a", 48, 16, 11)],
)
async def test_dispatches_a_layer_and_one_submit_a_token(version, width, head_size, most):
    used = []
    for layers in (2, 3):
        weights = awkward_weights(version, width, head_size, layers=layers)
        async with running(weights, "webgpu") as runner, runner.sequence() as sequence:
            await sequence.predict([1])
            before = runner.backend.device.counts.copy()
            await sequence.predict([2])
            used.append(runner.backend.device.counts - before)
    assert used[1]["dispatches"] - used[0]["dispatches"] == most
    assert used[1]["submits"] == used[1]["read_backs"] == 1


@pytest.mark.parametrize("quant", by_default(["int8"], ["none", "int8"]))
async def test_matrices_larger_than_a_binding(quant):
    weights = random_weights("7", width=256, head_size=8, ffn=1024, vocab=1300)
    weights = {name: weight.astype(np.float16) for name, weight in weights.items()}
    tokens = [0, 1299, 1000, 583, 584, 5]
    (expected,) = await logits_of(weights, "webgpu", tokens, quant=quant)
    async with running(weights, "webgpu", quant=quant, limit=300_000) as runner:
        parts = {m.name: len(segments) for m, segments in runner.backend.weights.segments.items()}
        assert parts["emb.weight"] == parts["head.weight"] == 3
        for chunk in (None, 1):
            assert distance(await all_logits(runner, tokens, chunk), expected) < 1e-5


async def test_with_no_adapter_auto_is_the_cpu_and_webgpu_an_error(monkeypatch):
    import wgpu

    def none(**_):
        raise RuntimeError("Request adapter failed")

    monkeypatch.setattr(devices, "current", None)
    monkeypatch.setattr(wgpu.gpu, "request_adapter_sync", none)
    async with await rwkv_web.load() as engine:
        assert engine.info.backend == "cpu"
    with pytest.raises(DeviceError, match="No WebGPU adapter"):
        await rwkv_web.load(backend="webgpu")


async def test_running_out_of_memory_in_a_reload_leaves_the_model_whole(monkeypatch):
    weights = awkward_weights("7", 40, 8)
    name = "blocks.1.att.key.weight"
    edits = {name: (Blend(Tensor.of(weights[name]), 1, 1),)}
    async with running(weights, "webgpu") as runner:
        device, expected = runner.backend.device, await all_logits(runner, TOKENS)
        held, create = device.counts["buffer_bytes"], device.create_buffer
        for allowed in (0, 3, 30):
            calls = iter(range(allowed))

            def scarce(size, usage, calls=calls):
                if next(calls, None) is None:
                    raise memory_error()
                return create(size, usage)

            with monkeypatch.context() as patch, pytest.raises(OutOfMemoryError, match="int8"):
                patch.setattr(device, "create_buffer", scarce)
                await runner.replace(
                    runner.model, replace(runner.weights, edits=edits), (), runner.initial_state
                )
            assert device.counts["buffer_bytes"] == held
            np.testing.assert_array_equal(await all_logits(runner, TOKENS), expected)


async def test_the_cpu_refuses_a_model_over_its_size_before_reading_it(monkeypatch):
    monkeypatch.setattr(cpu, "MAX_WEIGHT_BYTES", 1000)
    weights = awkward_weights("4", 70, 0)
    unreadable = {n: Tensor(w.shape, Tensor.of(w).dtype, None) for n, w in weights.items()}
    with pytest.raises(OutOfMemoryError, match="cpu back end holds at most"):
        await logits_of(unreadable, "cpu", TOKENS)


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
@pytest.mark.parametrize("quant", ["none", "int8"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("name", ["blocks.1.ffn.key.weight", "emb.weight", "blocks.0.att.k_k"])
async def test_weights_that_are_not_finite_are_named(backend, quant, value, name):
    weights = {n: w.astype(np.float16) for n, w in awkward_weights("7", 40, 8).items()}
    weights[name].flat[-1] = value
    with pytest.raises(FileError, match=f"{name} holds values that are not finite"):
        await logits_of(weights, backend, TOKENS, quant=quant)


@pytest.mark.parametrize("steps", by_default([1_000], [1_000, 10_000]))
async def test_twenty_loads_and_many_steps_leak_nothing(steps):
    weights = random_weights("4", layers=1, width=8, vocab=8)
    device = await open_device()
    await logits_of(weights, "webgpu", [1])
    held = device.counts["buffer_bytes"]
    for _ in range(20):
        await logits_of(weights, "webgpu", [1, 2])
    assert device.counts["buffer_bytes"] == held

    def objects():
        gc.collect()
        return len(gc.get_objects())

    async with running(weights, "webgpu") as runner, runner.sequence() as sequence:
        await sequence.predict([1])
        held, count = device.counts["buffer_bytes"], objects()
        for step in range(steps):
            if step == steps - 500:
                tracemalloc.start()
            await sequence.predict([step % 8])
        grown = objects() - count, tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert device.counts["buffer_bytes"] == held
    assert grown[0] < 200 and grown[1] < 50_000


async def test_the_native_device_has_only_default_limits():
    limits = (await open_device()).gpu.limits
    assert {name: limits[name] for name in native.DEFAULT_LIMITS} == native.DEFAULT_LIMITS
