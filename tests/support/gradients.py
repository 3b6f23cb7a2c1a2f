"""Checks of the backward pass that run both natively and in Chromium."""

from contextlib import asynccontextmanager
from dataclasses import replace

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.cpu.backend import CpuBackend
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.backends.webgpu.shaders import shapes
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.models.graph import Activation, Stage, pointwise
from rwkv_web.models.model import build_model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.plan import Phase
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import Runner
from rwkv_web.tuning.backward import from_host
from rwkv_web.tuning.derivatives import cross_entropy
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.methods import method_of
from rwkv_web.tuning.options import read_options
from rwkv_web.tuning.passes import open_passes
from tests.support import kernels
from tests.support.running import distance, running, some_tokens, stored_as
from tests.support.weights import random_weights

# Version, width and head size: one head, sizes that fit no tile, and the released head size.
SHAPES = [("5.2", 18, 6), ("6", 72, 24), ("7", 42, 14), ("7", 128, 64)]


@asynccontextmanager
async def opened(weights, backend, **options):
    """`backend` may also be "numpy", or "card" for WebGPU with the tile shapes of a GPU."""
    if backend == "numpy":
        checkpoint = checkpoint_of(weights)
        numpy_backend = CpuBackend(NumpyKernels())
        hooks = tuple(options.get("hooks", ()))
        yield await Runner.load(numpy_backend, build_model(checkpoint), Weights(checkpoint), hooks)
        return
    if backend == "card":
        backend, options = "webgpu", {**options, "shapes": shapes.HARDWARE}
    async with running(weights, backend, **options) as runner:
        yield runner


def examples_of(lengths, vocab=150):
    """The first is scored throughout, and the others in stretches that leave whole chunks out."""
    examples = [Example.whole(some_tokens(n, vocab, seed=n)) for n in lengths]
    for example in examples[1:]:
        example.scored[:-1] &= np.arange(len(example.tokens) - 1) % 29 > 18
    return examples


async def gradients_of(runner, examples, chunk, **options):
    """Random parameters, and the summed loss and its gradients there, by the names in a file."""
    method = method_of(runner, read_options(options, len(examples)))
    flat = 0.1 * np.random.default_rng(1).standard_normal(method.size, np.float32)
    async with open_passes(runner, method.plan, chunk) as passes:
        start = method.install(flat, passes.executor)
        loss, arrays = await passes.gradients(examples, start, method.trained)
    return method.tensors(flat), loss, method.tensors(method.flat_gradient(arrays))


async def kernel_errors(backend, version, width, head_size, weights=None, kinds=None):
    """Each new kind of stage, in each form that a LoRA's plan has, against its reference."""
    weights = weights or kernels.awkward_weights(version, width, head_size)
    results = []
    for each in (backend, "numpy"):  # one tile shape is quicker to compile
        async with opened(weights, each, shapes=kernels.only(shapes.SOFTWARE.one)) as runner:
            results.append(await _run_apart(runner, kinds))
    return {name: distance(got + 1e-9, results[1][name] + 1e-9) for name, got in results[0].items()}


async def type_error(backend, name):
    """A product's derivative, on rows of several blocks of one weight type."""
    dtype, random = kernels.TYPES[name], np.random.default_rng(0)
    width = 2 * max(dtype.block, 32)
    weights = random_weights("5.0", layers=1, width=width, head_size=8, ffn=32, vocab=37)
    raw = kernels.random_blocks(dtype, (37, width), random)
    weights["head.weight"] = stored_as(raw, dtype, (37, width))
    errors = await kernel_errors(backend, None, None, None, weights, kinds={"product_back"})
    return errors[f"product_back matrix d_out 37 {width}: d_x"]


def _random_input(random, role, shape, vocab):
    if role == "targets":
        array = random.integers(0, vocab, shape)
    elif role == "places":
        array = random.integers(-1, shape[0], shape)
    else:
        array = random.uniform(-0.5, 0.5, shape) * (8 if role == "x" else 1)
    return array.astype(np.float32)


async def _run_apart(runner, kinds, tokens=11):
    """The stages stand side by side, each on random inputs of its own."""
    plan = method_of(runner, read_options({"method": "lora", "rank": 3}, 1)).plan
    random, hosts, stages, inputs, names = np.random.default_rng(0), [], [], {}, {}
    for old in plan.stages:
        sizes = [n for m in old.of(Matrix).values() for n in (m.rows, m.columns)]
        activations = [each.name for each in old.of(Activation).values()]
        name = " ".join(map(str, [old.kind.name, *old.operands, *activations, *sizes]))
        new = old.kind.derivative_of or old.kind in (pointwise, cross_entropy)
        if not new or name in names or (kinds and old.kind.name not in kinds):
            continue
        host = Stage(from_host, {}, {role: value.width for role, value in old.reads.items()})
        hosts.append(host)
        for role, value in host.writes.items():
            inputs[value] = _random_input(random, role, (tokens, value.width), runner.spec.outputs)
        widths = {role: value.width for role, value in old.writes.items()}
        stages.append(Stage(old.kind, old.operands | host.writes, widths))
        names[name] = stages[-1]
    empty = {part: [] for part in ("body", "final", "head", "head_back")}
    plan = replace(plan, **empty, lookups=hosts, body_back=stages)
    plan = replace(plan, factors=tuple(f for f in plan.factors if f in plan.operands(Matrix)))
    executor = await runner.backend.executor(plan, tokens + 2)
    for factor in plan.factors:
        executor.write(factor, random.standard_normal((factor.rows, factor.columns), np.float32))
    for memory in plan.memories:
        executor.write(memory, random.standard_normal(memory.shape, np.float32))
    executor.describe(Step(np.zeros(tokens, np.uint32), [Run(0, 0, tokens)], given=inputs))
    for task in executor.tasks([Phase.BODY_BACK]):
        await task()
    results = {
        f"{name}: {role}": await executor.read_value(value, tokens)
        for name, stage in names.items()
        for role, value in stage.writes.items()
    }
    arrays = await executor.read_memories(plan.memories) if plan.memories else []
    executor.free()
    return results | {memory.name: x for memory, x in zip(plan.memories, arrays, strict=True)}
