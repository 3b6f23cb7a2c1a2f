"""Checks of the WebAssembly kernels, in Pyodide or natively. Each returns what a test judges."""

import inspect
from dataclasses import replace
from unittest import mock

import numpy as np

from rwkv_web.backends.base import Capacity, Run, Step
from rwkv_web.backends.cpu.backend import CpuBackend
from rwkv_web.backends.cpu.kernels import Operands
from rwkv_web.backends.cpu.matrices import PackedMatrix, load_matrix
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.backends.cpu.reference import ReferenceCall
from rwkv_web.backends.cpu.wasm import packing
from rwkv_web.backends.cpu.wasm.kernels import WasmKernels
from rwkv_web.backends.cpu.wasm.library import VARIANTS, open_library, platform
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.errors import FileError
from rwkv_web.formats import quantisers
from rwkv_web.formats.dtypes import F16, F32
from rwkv_web.models.hooks import Hook, with_hooks
from rwkv_web.models.model import build_model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.rwkv7 import decay
from rwkv_web.models.stages import GIVEN, sigmoid, silu, squared_relu, tanh
from rwkv_web.models.weights import Recipe, Weights
from tests.support.kernels import TYPES, awkward_weights, edge_weights, random_blocks
from tests.support.running import distance, stored_as
from tests.support.weights import random_weights

ACTIVATIONS = {each.name: each for each in (sigmoid, tanh, silu, squared_relu, decay)}
ACTIVATIONS["none"] = lambda x: x


async def opened(variant="relaxed-simd", threads=1):
    """With that many threads, however few cores there are."""
    with mock.patch.object(platform(), "usable_threads", return_value=threads):
        library = await open_library(variants=[variant])
    assert library.threads == threads
    return library


async def check(name, variant, threads, *arguments):
    library = await opened(variant, threads)
    try:
        result = globals()[name](library, *arguments)
        return await result if inspect.isawaitable(result) else result
    finally:
        library.close()


def noise(random, *shape):
    return random.standard_normal(shape, np.float32)


def moved_in(library, matrix):
    held = replace(matrix, data=packing.hold_rows(library, matrix.data))
    packing.interleave(library, held)
    return held


def multiply(library, matrix, x, activation="none"):
    """Scratch space starts as NaN, and a row after the output shows a write past its end."""
    out = library.heap.hold(np.full((len(x) + 1, len(matrix.data)), 7, np.float32))
    scratch = packing.scratch_for(library, matrix.columns)
    scratch[:] = np.nan
    given = {"matrix": moved_in(library, matrix), "x": library.heap.hold(x), "scratch": scratch}
    library.call("product", len(x), out=out, activation=library.symbol(activation), **given)
    assert (out[-1].copy() == 7).all()
    return out[:-1].copy()


def random_matrix(name, rows, columns, random):
    raw = random_blocks(TYPES[name], (rows, columns), random).reshape(rows, -1)
    return PackedMatrix(raw, TYPES[name], columns, 0.5)


def type_errors(library, name):
    """The worst token's error in products and in rows taken, on sizes that fit no tile or group."""
    random, dtype = np.random.default_rng(0), TYPES[name]
    free = dtype.block == 1 or dtype in quantisers.QUANTS.values()
    products, takes = [], []
    for columns in (3, 70, 257) if free else (dtype.block, 3 * dtype.block):
        for rows, tokens in [(33, 1), (31, 3), (64, 4), (71, 70)]:
            matrix = random_matrix(name, rows, columns, random)
            # Each token has a size of its own, up to far past the range of f16.
            x = noise(random, tokens, columns) * np.logspace(9, -9, tokens, dtype="f4")[:, None]
            products += map(distance, multiply(library, matrix, x), matrix.multiply(x))
            held = moved_in(library, matrix)
            taken = packing.decode(library, held).copy()
            assert np.array_equal(packing.rows_as_in_file(library, held, 1, rows), matrix.data[1:])
            takes.append(distance(taken, matrix.floats()))
    return {"product": np.max(products), "take": np.max(takes)}


def unusual_inputs(library, name):
    """Per token, the kinds of output that NaN, infinity, zeros and ordinary inputs give."""
    random = np.random.default_rng(0)
    matrix, x = random_matrix(name, 9, 256, random), noise(random, 4, 256)
    x[0, 5], x[1, 255], x[2] = np.nan, -np.inf, 0
    tiled = multiply(library, matrix, x)
    alone = np.concatenate([multiply(library, matrix, row[None]) for row in x])

    def kind(row):
        if np.isfinite(row).all():
            return "finite" if row.any() else "zero"
        return "mixed" if np.isfinite(row).any() else "not finite"

    return [list(map(kind, rows)) for rows in (tiled, alone)]


def activation_error(library, name):
    """The largest relative error of one value, from 1e-6 to 10,000 in size. NaN must stay NaN."""
    sizes = np.logspace(-6, 4, 500, dtype=np.float32)
    x = np.concatenate([sizes, -sizes, [np.nan]], dtype=np.float32)[:, None]
    one = PackedMatrix(np.ones((1, 1), np.float32).view(np.uint8), F32, 1)
    got, expected = multiply(library, one, x, name), ACTIVATIONS[name](x)
    assert np.isnan(got[-1, 0])
    return (np.abs(got - expected) / np.maximum(np.abs(expected), 1e-37))[:-1].max()


async def reference_errors(library, version, width, head_size):
    """Each stage against its reference, on three sequences at once and on equal inputs."""
    random, kernels = np.random.default_rng(0), WasmKernels(library)
    checkpoint = checkpoint_of(awkward_weights(version, width, head_size))
    model, weights = build_model(checkpoint), Weights(checkpoint)
    vectors = await weights.vectors(model)
    matrices = {r.matrix: await load_matrix(r) for r in weights.recipes(model)}
    state = {m: 1 + noise(random, 4, *m.shape) / 8 for m in model.memories}
    held = Operands(
        {vector: kernels.hold(values) for vector, values in vectors.items()},
        {recipe.matrix: await kernels.load_matrix(recipe) for recipe in weights.recipes(model)},
        {memory: kernels.hold(values) for memory, values in state.items()},
    )
    space = kernels.workspace(model, held, Capacity(tokens=9, outputs=9, slots=4))

    tokens = np.array([3, 149, GIVEN, 0, 5, 5, 77, 8, 21], np.uint32)
    step = Step(tokens, [Run(3, 0, 1), Run(0, 1, 6), Run(2, 7, 2)], outputs=[8, 0, 6])
    given = [model.embedding, *(stage.writes["out"] for stage in model.lookups)]
    values = {value: noise(random, 9, value.width) for value in given}
    errors = {}
    for stage in model.stages:
        count = 3 if stage in model.final + model.head else 9
        inputs = stage.reads.values() or [model.embedding]
        space.describe(replace(step, given={value: values[value] for value in inputs}))
        space.bind([stage])(count)
        ReferenceCall(stage, Operands(vectors, matrices, state), head_size)(step, values)
        found = [distance(space.read(each, count), values[each]) for each in stage.writes.values()]
        found += [distance(held.memories[m].copy(), each) for m, each in state.items()]
        errors[stage.kind.name] = np.max([*found, errors.get(stage.kind.name, 0)])
    return errors


async def model_error(library, version, width, head_size):
    """Whole steps against the references, with hooks, a huge residual and more slots."""
    tensors = awkward_weights(version, width, head_size)
    tensors["blocks.0.ffn.value.weight"] *= 1e6
    checkpoint = checkpoint_of(tensors)
    tokens = np.arange(7, dtype=np.uint32) * 20
    wants = frozenset(["hidden", "logits"])

    def halve(values):
        values["y"] = values["y"] / 2

    async def results(kernels):
        residuals, backend = [], CpuBackend(kernels)
        hooks = [
            Hook("att.gate", halve),
            Hook("ffn.output", lambda seen: residuals.append(seen["x"])),
        ]
        model = with_hooks(build_model(checkpoint), hooks)
        await backend.load(model, Weights(checkpoint), lambda *_: None)
        first = await backend.step(Step(tokens, [Run(0, 0, 7)], [6], wants))
        await backend.reserve(3)
        library.heap.empty((library.heap.nbytes,), np.uint8)
        second = await backend.step(Step(tokens, [Run(2, 0, 2), Run(0, 2, 5)], [1, 5, 6], wants))
        assert np.abs(residuals[0]).max() > 65504
        state = await backend.read_state(0, 12)
        return [first.logits, second.logits, second.hidden, *residuals, *state.values()]

    ours, expected = await results(WasmKernels(library)), await results(NumpyKernels())
    return np.max(list(map(distance, ours, expected)))


async def logits_of(library, version):
    """Of a model wide enough for every kernel to divide: a long prompt, a batch, and one token."""
    checkpoint = checkpoint_of(random_weights(version, width=320, head_size=32, vocab=500))
    backend, found = CpuBackend(WasmKernels(library)), []
    weights = Weights(checkpoint)
    await backend.load(with_hooks(build_model(checkpoint), []), weights, lambda *_: None)
    await backend.reserve(2)
    for runs in [[Run(0, 0, 63)], [Run(1, 0, 9), Run(0, 9, 1)], *[[Run(0, 0, 1)]] * 20]:
        count = runs[-1].first + runs[-1].tokens
        tokens = np.arange(count, dtype=np.uint32) * 7 + len(found)
        step = Step(tokens, runs, [count - 1], frozenset(["logits"]))
        found.append((await backend.step(step)).logits)
    return np.concatenate(found)


async def same_as_one_thread(library, version):
    alone = await opened(next(key for key, name in VARIANTS.items() if name == library.name))
    return np.array_equal(await logits_of(library, version), await logits_of(alone, version))


def high_addresses(library):
    """A product's error when its arrays lie past 3.9 GiB, where a signed address is negative."""
    random, below = np.random.default_rng(0), library.heap.empty((4000, 1 << 20), np.uint8)
    matrix, x = random_matrix("Q4_K", 300, 512, random), noise(random, 9, 512)
    assert library.heap.empty((1,)).address > below.nbytes
    return distance(multiply(library, matrix, x), matrix.multiply(x))


def wrong_bytes(library, name):
    """How many bytes an encoder writes differently from NumPy's."""
    random = np.random.default_rng(0)
    ties = np.arange(1, 401, dtype=np.float32).reshape(2, 200) * np.float32([[2**-25], [16]])
    sizes = np.logspace(-9, 6, 300, dtype=np.float32)[:, None]
    edges = edge_weights()["blocks.0.att.key.weight"]
    values = np.concatenate([edges, ties, noise(random, 300, 200) * sizes])
    expected = quantisers.encode(values, TYPES[name])
    got = library.heap.empty(expected.shape, np.uint8)
    packing.encode(library, library.heap.hold(values), TYPES[name], got)
    return (got.copy() != expected).sum()


async def halves_survive(library, largest):
    """Whether every f16 up to these bits is held exactly, and is read back as it came."""
    sizes = np.arange(largest + 1, dtype=np.uint16)
    raw = np.stack([sizes, sizes | 0x8000]).view(np.uint8)
    tensor = stored_as(raw, F16, (2, len(sizes)))
    recipe = Recipe(Matrix("halves", *tensor.shape), F16, (), tensor)
    kernels = WasmKernels(library)
    matrix = await kernels.load_matrix(recipe)
    exact = packing.decode(library, matrix).copy() == F16.decode(raw)
    return exact.all() and (kernels.stored(recipe, matrix, 0, 2) == raw).all()


async def refusal(library, name, value, place):
    """What loading says of a matrix of ones with one other value in it."""
    values = np.ones((3, 35), np.float32)
    values.flat[place] = float(value)
    stored = {"F32": values, "F16": values.astype("f2"), "BF16": values.view("u2")[:, 1::2].copy()}
    tensor = stored_as(stored[name].view(np.uint8), TYPES[name], values.shape)
    recipe = Recipe(Matrix("odd", *values.shape), TYPES[name], (), tensor)
    try:
        await WasmKernels(library).load_matrix(recipe)
    except FileError as error:
        return str(error)
    return None
