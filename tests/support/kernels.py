"""Kernel checks that run both natively and in Chromium. Each returns errors for a test to judge."""

from dataclasses import replace
from itertools import product

import numpy as np

from rwkv_web.backends.base import Capacity
from rwkv_web.backends.webgpu.calibration import works_to_time
from rwkv_web.backends.webgpu.compiler.fusion import Fused
from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.backends.webgpu.device.base import Arena
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.known_answers import kernel_error
from rwkv_web.backends.webgpu.shaders import shapes as tiles
from rwkv_web.backends.webgpu.shaders.layouts import FORMATS
from rwkv_web.backends.webgpu.weights.merging import Merger
from rwkv_web.backends.webgpu.weights.packs import allocate_segments
from rwkv_web.checkpoint.edits import Blend, LowRank
from rwkv_web.formats import dtypes, quantisers
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.hooks import Hook
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe
from tests.support.quantisers import reference_quantised
from tests.support.running import (
    distance,
    held_matrix,
    logits_of,
    running,
    some_tokens,
    stored_as,
)
from tests.support.weights import random_weights

TYPES = dtypes.WEIGHT_TYPES | {dtype.name: dtype for dtype in quantisers.QUANTS.values()}
TYPE_NAMES = sorted(FORMATS)

# Version, width and head size: one head, sizes that fit no tile, and the released head size.
AWKWARD = [
    ("4", 70, 0),
    ("5.0", 24, 8),
    ("5.1", 18, 6),
    ("5.2", 32, 32),
    ("6", 72, 24),
    ("6", 64, 64),
    ("7", 64, 64),
    ("7", 40, 8),
    ("7", 42, 14),
    ("7a", 48, 16),
]
ONE_OF_EACH = [("4", 70, 0), ("5.1", 18, 6), ("6", 72, 24), ("7", 42, 14), ("7a", 48, 16)]
HEADS = [("7", 128, 64), ("6", 72, 24), ("5.1", 18, 6)]

_CHOICES = [*tiles.HARDWARE_CHOICES.values(), *tiles.SOFTWARE_CHOICES.values()]
TILE_SHAPES = list(
    dict.fromkeys(
        [shapes.of(size) for shapes in (tiles.HARDWARE, tiles.SOFTWARE) for size in tiles.SIZES]
        + [shape for each in _CHOICES for shape in each if isinstance(shape, tiles.Shape)]
    )
)
# As indices: the tile shapes that a graphics card runs unless a search finds better ones.
DEFAULT_TILES = [TILE_SHAPES.index(tiles.HARDWARE.of(size)) for size in tiles.SIZES]
_HEAD_CHOICES = [*tiles.HARDWARE_CHOICES["head"], *tiles.HARDWARE_CHOICES["prompt_head"]]
HEAD_SHAPES = list(dict.fromkeys([tiles.HARDWARE.head, tiles.HARDWARE.prompt_head, *_HEAD_CHOICES]))
# As indices: a shape whose threads take two rows, and one whose columns are split.
PAIRS_TILE = next(index for index, shape in enumerate(TILE_SHAPES) if shape.pairs)
SPLIT_TILE = next(index for index, shape in enumerate(TILE_SHAPES) if shape.fill)


def _card_shapes():
    """The default, and then sets that hold every choice at least once."""
    choices = tiles.HARDWARE_CHOICES
    yield tiles.HARDWARE
    for n in range(max(map(len, choices.values()))):
        yield replace(tiles.HARDWARE, **{k: each[n % len(each)] for k, each in choices.items()})


CARD_SHAPES = list(_card_shapes())


def awkward_weights(version, width, head_size, **more):
    """A small random model whose sizes fit no tile."""
    sizes = {"layers": 2, "ffn": 3 * width + 1, "vocab": 150} | more
    return random_weights(version, width=width, head_size=head_size or 1, **sizes)


def only(shape, norm_side=4):
    """Shapes with one tile shape for every size of step, which are quick to compile."""
    if shape.kernel == "sparse":
        return replace(only(tiles.HARDWARE.one), strips=shape)
    return tiles.Shapes(shape, shape, shape, most_few=4, norm_side=norm_side)


async def reference_errors(version, width, head_size):
    """Each dispatch against its reference on three sequences, fused and then split by hooks."""
    weights = awkward_weights(version, width, head_size)
    splitting = [Hook("att.recurrence", wgsl="")] if version != "4" else []
    errors = {}
    # As a GPU has them, but with matrix tiles that are quick here; `shape_error` takes the others.
    hardware = replace(tiles.SOFTWARE, norm_side=tiles.HARDWARE.norm_side, head=tiles.HARDWARE.head)
    for hooks, shapes in [((), hardware), (splitting, tiles.SOFTWARE)]:
        async with running(weights, "webgpu", shapes=shapes, hooks=hooks) as runner:
            await runner.backend.reserve(4)
            executor = runner.backend.inference
            for work in executor.works:
                if isinstance(work.source, Fused):
                    name = "+".join(dict.fromkeys(stage.kind.name for stage in work.source.stages))
                    dispatches = work.dispatches["few" if work.products else "one"]
                    error = await kernel_error(executor, work, dispatches, [1, 5, 2])
                    errors[name] = float(np.maximum(error, errors.get(name, 0)))
    return errors


async def shape_error(index):
    """One tile shape, on long and short rows of two types in one dispatch, against NumPy."""
    shape = TILE_SHAPES[index]
    if not shape.features <= (await open_device()).features:  # SwiftShader has no f16
        shape = replace(shape, half=False, subgroups=False)
    weights = random_weights("6", layers=2, width=32, head_size=4, ffn=1056, vocab=150)
    halves = ("att.key", "0.ffn.value")  # that value matrix lies in strips, and the other not
    mixed = {n: w.astype("f2") if any(h in n for h in halves) else w for n, w in weights.items()}
    async with running(mixed, "webgpu", shapes=only(tiles.SOFTWARE.one)) as runner:
        loaded, tokens = runner.backend.inference, shape.group_tokens + 3
        capacity = Capacity(tokens, outputs=tokens)
        executor = GpuExecutor(loaded.device, loaded.fused, loaded.weights, only(shape), capacity)
        products = [work for work in executor.works if work.products]
        splits = max(each.splits for work in products for each in work.dispatches["one"])
        assert (splits > 1) == (shape.fill > 0)
        errors = [await kernel_error(executor, w, w.dispatches["one"], [tokens]) for w in products]
        executor.free()
        return float(np.max(errors))


async def head_errors(version, width, head_size, count=None):
    """The recurrence against the references, with the readout and without, in `count` shapes."""
    weights, errors = awkward_weights(version, width, head_size), []
    for hooks in [(), [Hook("att.recurrence", wgsl="")]]:
        async with running(weights, "webgpu", shapes=only(tiles.SOFTWARE.one), hooks=hooks) as r:
            await r.backend.reserve(4)
            executor = r.backend.inference
            for work, head in product(works_to_time(executor, "head"), HEAD_SHAPES[:count]):
                shapes = replace(tiles.SOFTWARE, head=head)
                dispatches = work.in_other_shapes(executor.resources, shapes, "one")
                # The runs end before, on and after the end of a batch of staged tokens.
                errors.append(await kernel_error(executor, work, dispatches, [1, 19, 8, 2]))
    return errors


def random_blocks(dtype, shape, random):
    """Any bits for the values, and small scales; some of those subnormal, as in real files."""
    if dtype.block == 1:
        values = random.normal(0, 0.06, shape).astype(np.float32)
        if dtype == dtypes.BF16:
            return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
        return quantisers.encode(values, dtype)
    count = shape[0] * dtype.row_bytes(shape[1]) // dtype.block_bytes
    blocks = random.integers(0, 256, (count, dtype.block_bytes), np.uint8)
    first_scale = dtype.scales_at // 2
    scales = blocks.view(np.float16)[:, first_scale : first_scale + dtype.scale_count]
    scales[:] = random.uniform(-1, 1, scales.shape)
    scales[:] = scales * (0.06 / dtype.decode(blocks).std())
    return blocks


async def decoding_error(name):
    """A type's decode snippet alone, which every kernel shares, against NumPy's decoder."""
    dtype, shape = TYPES[name], (7, 512)
    tensor = stored_as(random_blocks(dtype, shape, np.random.default_rng(1)), dtype, shape)
    recipe = Recipe(Matrix("decoded", *shape), dtypes.F32, (), tensor)
    device = await open_device()
    arena, merger = Arena(device), Merger(device)
    (segment,) = allocate_segments(arena, [recipe])
    await merger.merge(recipe, 0, 7, segment.span(0, 7))
    got = (await segment.read(device, 0, 7)).view(np.float32)
    merger.close()
    arena.free()
    return distance(got, await tensor.floats())


async def type_errors(name):
    """A model with every matrix in one type, through the GPU's two matrix kernels, against cpu."""
    random = np.random.default_rng(1)
    weights = random_weights("4", layers=1, width=256, ffn=512, vocab=70)
    for key, weight in weights.items():
        if weight.ndim == 2:
            raw = random_blocks(TYPES[name], weight.shape, random)
            weights[key] = stored_as(raw, TYPES[name], weight.shape)
    shapes = replace(
        only(tiles.Shape("matvec", 16, lanes=8)), many=tiles.Shape("matmul", 16, 8, quads=16)
    )
    tokens = some_tokens(6, 70)
    got = await logits_of(weights, "webgpu", tokens, (None, 1), shapes=shapes)
    decoded = {k: await w.floats() if isinstance(w, Tensor) else w for k, w in weights.items()}
    (expected,) = await logits_of(decoded, "cpu", tokens)
    return [distance(each, expected) for each in got]


def edge_weights():
    """Rows of 200 end inside a block. Some blocks are all zero and some constant."""
    weights = random_weights("4", layers=1, width=200, ffn=130, vocab=20)
    key = weights["blocks.0.att.key.weight"]
    key[0], key[1], key[2, :128], key[3] = 0, 0.25, -3, key[3] * 1e-4
    return weights


async def misquantised(backend, quant):
    """How many weights differ from plain NumPy's choice, where that was not a tie."""
    weights, shapes = edge_weights(), only(tiles.SOFTWARE.one)
    async with running(weights, backend, quant=quant, shapes=shapes) as runner:
        got = await held_matrix(runner, "blocks.0.att.key.weight")
    key = weights["blocks.0.att.key.weight"]
    expected = reference_quantised(key, quant)
    room = 1e-6 * np.abs(key).max(axis=1, keepdims=True)
    return int((~(np.abs(np.abs(got - key) - np.abs(expected - key)) <= room)).sum())


async def merge_errors(backend):
    """Edits on a plain matrix, a transposed factor and a stacked one, against NumPy."""
    random = np.random.default_rng(2)
    weights = random_weights("6", layers=1, width=32, head_size=4, ffn=160)
    weights["blocks.0.ffn.value.weight"] = weights["blocks.0.ffn.value.weight"].astype(np.float16)
    edits, merged = {}, dict(weights)
    for name in ("ffn.value.weight", "att.key.weight", "att.time_maa_w1", "att.time_maa_w2"):
        base = weights[f"blocks.0.{name}"].astype(np.float32)
        other = random.normal(0, 0.1, base.shape).astype(np.float32)
        steps, result = [Blend(Tensor.of(other), 0.75, 0.5)], 0.75 * base + 0.5 * other
        if base.ndim == 2:
            up, down = (random.normal(0, 0.2, s) for s in [(len(base), 3), (3, base.shape[1])])
            steps.append(LowRank(Tensor.of(up), Tensor.of(down), 2.0))
            result += 2 * up @ down
        edits[f"blocks.0.{name}"], merged[f"blocks.0.{name}"] = tuple(steps), result
    merged["blocks.0.ffn.value.weight"] = merged["blocks.0.ffn.value.weight"].astype(np.float16)
    tokens = some_tokens(5)
    (got,) = await logits_of(weights, backend, tokens, edits=edits)
    (expected,) = await logits_of(merged, "cpu", tokens)
    return distance(got, expected)


async def saturated(backend):
    """What each activation makes of ±50, ±100 and ±10,000: {activation: 6 values}."""
    extremes = np.array([50, 100, 10_000, -50, -100, -10_000], np.float32)
    weights = random_weights("7", layers=1, width=8, head_size=8, ranks={"w": 8, "g": 8})
    unit = np.eye(8, dtype=np.float32)
    for name in ("w1", "w2", "g1", "g2", "a1", "a2"):
        weights[f"blocks.0.att.{name}"] = unit
    weights["blocks.0.att.w0"] = weights["blocks.0.att.a0"] = np.zeros(8, np.float32)
    seen = {}

    def force(values):
        for name in ("x_w", "x_a", "x_g"):
            values[name][:, :6] = extremes

    def note(values):
        seen.update(sigmoid=values["a"][0, :6].tolist(), decay_of_tanh=values["w"][0, :6].tolist())

    hooks = [Hook("att.shift", force), Hook("att.adapt", note)]
    await logits_of(weights, backend, [1], hooks=hooks)
    return seen
