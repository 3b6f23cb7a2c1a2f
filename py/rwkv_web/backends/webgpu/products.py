"""The dispatches of a Project stage: one for each buffer of its pack."""

import struct
from typing import get_args

import numpy as np

from rwkv_web.backends.webgpu.device import UNIFORM, Device
from rwkv_web.backends.webgpu.dispatch import MAX_ROWS, Dispatch, Resources
from rwkv_web.backends.webgpu.layout import KernelFormat
from rwkv_web.backends.webgpu.packs import MAX_SEGMENTS, Piece
from rwkv_web.backends.webgpu.shaders import Shader, shader
from rwkv_web.backends.webgpu.shapes import Shape
from rwkv_web.backends.webgpu.values import Value, padded
from rwkv_web.models.stages import Activation, Product, Project

# As in wgsl/include/products.wgsl.
NONE, IN_PLACE = 0xFFFF_FFFF, 0xFFFF_FFFE
SEGMENT = struct.Struct("<13IfI4x")
UNUSED = SEGMENT.pack(0, 0, 0, 0, NONE, *[0] * 10)


def matrix_shader(device: Device, shape: Shape, formats: tuple[KernelFormat, ...]) -> Shader:
    return shader(
        shape.kernel,
        device.directives if shape.subgroups else "",
        **shape.constants(formats),
        MAX_ROWS=MAX_ROWS,
        MAX_SEGMENTS=MAX_SEGMENTS,
    )


class Products:
    """One stage's products, ready to be dispatched in any tile shape."""

    def __init__(self, stage: Project, resources: Resources, counted: int) -> None:
        self._resources, self._counted = resources, counted
        self._products = {product.matrix: product for product in stage.products}
        self._parts = resources.packs[stage.products[0].matrix].parts
        self._inputs = self._shared([product.x for product in stage.products])
        self._outputs = self._shared([product.out for product in stage.products])
        extras = [p.gate for p in stage.products] + [
            p.add for p in stage.products if p.add != p.out
        ]
        self._extras = self._shared([name for name in extras if name] or [stage.products[0].x])

        self._bias_offsets, biases = {}, np.zeros(0, np.float32)
        for product in stage.products:
            if product.bias:
                self._bias_offsets[product.bias] = len(biases)
                bias = resources.vectors[product.bias]
                biases = np.concatenate([biases, np.pad(bias, (0, padded(len(bias)) - len(bias)))])
        self._biases = resources.arena.holding(biases) if len(biases) else self._inputs.buffer

    def dispatches(self, shape: Shape, max_rows: int | None = None) -> list[Dispatch]:
        """With `max_rows`, the same pipelines compute only the first rows of each piece."""
        return [self._dispatch(part, shape, max_rows) for part in self._parts]

    def _dispatch(self, pieces: list[Piece], shape: Shape, max_rows: int | None) -> Dispatch:
        formats = tuple(sorted({piece.layout.format for piece in pieces}, key=lambda f: f.name))
        if formats[0].in_strips:
            assert len(pieces) == 1, "a matrix in strips has a stage of its own"
            shape = shape.for_strips()
        else:
            shape = shape.fitted([piece.layout for piece in pieces])
        strides = (value.stride // 4 for value in (self._inputs, self._outputs, self._extras))
        table, groups = struct.pack("<4I", self._counted, *strides), 0
        for piece in pieces:
            rows = min(piece.rows, max_rows or piece.rows)
            lanes = shape.lanes_for(piece.layout)
            table += self._segment(piece, rows, groups, formats.index(piece.layout.format), lanes)
            groups += -(-rows // shape.group_rows(lanes))
        table += UNUSED * (MAX_SEGMENTS - len(pieces))
        arena = self._resources.arena
        buffers = {
            "table": self._resources.table,
            "products": arena.holding(table, UNIFORM),
            **arena.device.weights_in(pieces[0].buffer),
            "inputs": self._inputs.buffer,
            "extras": self._extras.buffer,
            "biases": self._biases,
            "outputs": self._outputs.buffer,
        }
        kernel = matrix_shader(arena.device, shape, formats)
        return Dispatch(kernel, buffers, groups, self._counted, shape.group_tokens)

    def _segment(
        self, piece: Piece, rows: int, first_group: int, format_index: int, lanes: int
    ) -> bytes:
        product: Product = self._products[piece.recipe.matrix]
        values = self._resources.values

        def at(name: str | None) -> int:
            return (values[name].offset + piece.first_row) // 4 if name else NONE

        return SEGMENT.pack(
            *piece.place._replace(rows=rows),
            first_group,
            format_index,
            product.matrix.columns,
            get_args(Activation).index(product.activation),
            values[product.x].offset // 4,
            at(product.out),
            (self._bias_offsets[product.bias] + piece.first_row) // 4 if product.bias else NONE,
            at(product.gate),
            IN_PLACE if product.add == product.out else at(product.add),
            piece.recipe.scale,
            lanes,
        )

    def _shared(self, names: list[str]) -> Value:
        values = [self._resources.values[name] for name in names]
        assert all(value.buffer is values[0].buffer for value in values), f"{names} lie apart"
        return values[0]
