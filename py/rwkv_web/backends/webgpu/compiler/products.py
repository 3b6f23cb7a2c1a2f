"""Lowering of matrix products. Those whose matrices share a buffer run as one dispatch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.backends.webgpu.compiler.allocation import padded
from rwkv_web.backends.webgpu.compiler.dispatch import Counted, Dispatch, Grid, Resources
from rwkv_web.backends.webgpu.compiler.fusion import Fused
from rwkv_web.backends.webgpu.device.base import UNIFORM, Buffer, Device
from rwkv_web.backends.webgpu.shaders.layouts import KernelFormat
from rwkv_web.backends.webgpu.shaders.rounding import divide_up
from rwkv_web.backends.webgpu.shaders.shapes import Shape, Shapes, Size
from rwkv_web.backends.webgpu.shaders.templates import (
    Shader,
    defined_functions,
    shader,
    struct_bytes,
    struct_type,
)
from rwkv_web.backends.webgpu.weights.packs import Segment
from rwkv_web.models.graph import Stage
from rwkv_web.models.parameters import Vector

MAX_SEGMENTS = 8  # in one dispatch
NONE = 0xFFFF_FFFF  # in a field of a segment that has no such operand
SUM_TOKENS = 8  # that a workgroup of wgsl/matmul_sum.wgsl takes
ACTIVATIONS = defined_functions("include/activations", "activate_")
SEGMENT = struct_type("Segment", "include/products", "include/weights")
STRIDES = struct_type("Strides", "include/products")
BINDINGS = {"x": "inputs", "out": "outputs", "gate": "gates", "add": "addends"}  # by role
# For wgsl/include/products.wgsl.
SHARED_CONSTANTS: dict[str, Any] = {
    "MAX_SEGMENTS": MAX_SEGMENTS,
    "ACTIVATIONS": ACTIVATIONS,
    "NONE": NONE,
}


class _Piece(NamedTuple):
    """Some rows of one product."""

    stage: Stage
    segment: Segment


def matrix_shader(
    device: Device, shape: Shape, formats: tuple[KernelFormat, ...], split: bool = False
) -> Shader:
    """The matrix kernel of a tile shape, for weights of these formats.

    With `split` it takes a part of the columns, and `sum_shader` must follow it.
    """
    return shader(
        shape.kernel,
        "".join(device.directives[feature] for feature in shape.features),
        **shape.constants(formats),
        **SHARED_CONSTANTS,
        SPLIT=split,
    )


def sum_shader(shape: Shape) -> Shader:
    """The kernel that adds up the splits of a tile shape."""
    return shader(
        "matmul_sum", QUADS=shape.quads, TOKENS=SUM_TOKENS, FORMATS=(), **SHARED_CONSTANTS
    )


class Products:
    """Independent products that are ready to be dispatched in any tile shape."""

    def __init__(self, fused: Fused, resources: Resources, counted: Counted) -> None:
        self._resources = resources
        self._counted = counted
        self._batches = list(_batches(fused, resources))
        values = {r: v for stage in fused.stages for r, v in (stage.reads | stage.writes).items()}
        # Every binding needs a buffer, so one that goes unused gets x's.
        self._locations = {r: resources.values[values.get(r, values["x"])] for r in BINDINGS}
        self._bias_offsets: dict[Vector, int] = {}
        self._biases = self._upload_biases(fused)

    def _upload_biases(self, fused: Fused) -> Buffer:
        arrays: list[np.ndarray] = []
        for stage in fused.stages:
            for bias in stage.of(Vector).values():
                self._bias_offsets[bias] = sum(map(len, arrays))
                padding = padded(bias.size) - bias.size
                arrays.append(np.pad(self._resources.vectors[bias], (0, padding)))
        if not arrays:
            return self._locations["x"].buffer
        return self._resources.arena.holding(np.concatenate(arrays))

    @property
    def in_strips(self) -> bool:
        return _in_strips(self._batches[0][0])

    def dispatches(self, shapes: Shapes, size: Size) -> list[Dispatch]:
        dispatches = []
        for batch in self._batches:
            dispatches += self._dispatches_of(batch, shapes.of(size, _in_strips(batch[0])))
        return dispatches

    def _dispatches_of(self, batch: list[_Piece], shape: Shape) -> list[Dispatch]:
        """One dispatch or, where the columns are split, two."""
        layouts = [piece.segment.layout for piece in batch]
        formats = tuple(sorted({each.format for each in layouts}, key=lambda each: each.name))
        shape = shape.fitted(layouts)
        groups = 0
        entries = []
        paths = set()  # the ways through the shader that the known-answer check must try
        for stage, segment in batch:
            lanes = shape.lanes_for(segment.layout)
            fields = self._segment_fields(stage, segment)
            fields["format"] = formats.index(segment.layout.format)
            entries.append(struct_bytes(SEGMENT, **fields, first_group=groups, lanes=lanes))
            groups += divide_up(segment.rows, shape.group_rows(lanes))
            paths.add((segment.rows, fields["columns"], fields["activation"], *stage.operands))
        entries += [struct_bytes(SEGMENT, first_group=NONE)] * (MAX_SEGMENTS - len(batch))

        strides = {role: location.stride // 4 for role, location in self._locations.items()}
        splits = shape.splits_for(groups, min(each.columns for each in layouts))
        last_fields = np.array([self._counted, splits], np.uint32).tobytes()
        table = [struct_bytes(STRIDES, **strides), *entries, last_fields]
        arena = self._resources.arena
        buffers = {
            "table": self._resources.step_table,
            "products": arena.holding(b"".join(table), UNIFORM),
            "biases": self._biases,
            **arena.device.weight_bindings(batch[0].segment.buffer),
            **{BINDINGS[role]: location.buffer for role, location in self._locations.items()},
        }
        product = Dispatch(
            matrix_shader(arena.device, shape, formats, split=splits > 1),
            buffers,
            Grid(groups * splits, self._counted, per=shape.group_tokens),
            multiplications=sum(piece.segment.weights for piece in batch),
            variant=(frozenset(paths), splits),
            splits=splits,
        )
        if splits == 1:
            return [product]

        out = self._locations["out"]
        tokens = out.buffer.size // (4 * out.stride)
        sums = arena.scratch(4 * tokens * splits * groups * shape.group_rows(lanes=1))
        adding = Dispatch(
            sum_shader(shape),
            buffers | {"inputs": sums},
            Grid(groups, self._counted, per=SUM_TOKENS),
            variant=product.variant,
        )
        return [product._replace(buffers=buffers | {"outputs": sums}), adding]

    def _segment_fields(self, stage: Stage, segment: Segment) -> dict[str, object]:
        """A `Segment` of wgsl/include/products.wgsl, whose offsets count vectors of four."""
        locations = self._resources.values
        starts = {role: locations[v].offset for role, v in (stage.reads | stage.writes).items()}
        starts |= {role: self._bias_offsets[bias] for role, bias in stage.of(Vector).items()}
        fields: dict[str, object] = {
            "place": segment.place,
            "columns": segment.layout.columns,
            "scale": segment.recipe.scale,
            "x": starts["x"] // 4,
            "activation": NONE,
        }
        for role in ("out", "bias", "gate", "add"):  # these have a channel for each of the rows
            fields[role] = (starts[role] + segment.first_row) // 4 if role in starts else NONE
        if "activation" in stage.operands:
            name = stage.operands["activation"].name
            if name not in ACTIVATIONS:
                raise NotImplementedError(f"wgsl/ has no function for the activation {name}")
            fields["activation"] = ACTIVATIONS.index(name)
        return fields


def _in_strips(piece: _Piece) -> bool:
    return piece.segment.layout.format.in_strips


def _batches(fused: Fused, resources: Resources) -> Iterator[list[_Piece]]:
    """The products' rows, in lists that can each be one dispatch."""
    batch: list[_Piece] = []
    for stage in fused.stages:
        for segment in resources.segments_to_multiply(stage.operands["matrix"]):
            piece = _Piece(stage, segment)
            if batch and not _can_join(batch, piece, resources.max_dispatch_weights):
                yield batch
                batch = []
            batch.append(piece)
    yield batch


def _can_join(batch: list[_Piece], piece: _Piece, max_weights: int | None) -> bool:
    if piece.segment.buffer is not batch[0].segment.buffer or len(batch) == MAX_SEGMENTS:
        return False
    if _in_strips(piece) or _in_strips(batch[0]):  # the sparse kernel takes one segment
        return False
    weights = sum(each.segment.weights for each in (*batch, piece))
    return max_weights is None or weights <= max_weights
