"""The dispatches of products that run together: one for each buffer of their pack."""

import numpy as np

from rwkv_web.backends.webgpu.device import UNIFORM, Device
from rwkv_web.backends.webgpu.dispatch import MAX_TOKENS, Dispatch, Resources
from rwkv_web.backends.webgpu.fusion import Fused
from rwkv_web.backends.webgpu.layout import KernelFormat
from rwkv_web.backends.webgpu.locations import padded
from rwkv_web.backends.webgpu.packs import MAX_SEGMENTS, Segment
from rwkv_web.backends.webgpu.shaders import Shader, functions, packed, shader, struct_type
from rwkv_web.backends.webgpu.shapes import Shape, Shapes, Size
from rwkv_web.models.parameters import Vector

NONE = 0xFFFF_FFFF
ACTIVATIONS = functions("include/activations", "activate_")
SEGMENT = struct_type("Segment", "include/products", "include/weights")
STRIDES = struct_type("Strides", "include/products")
BINDINGS = {"x": "inputs", "out": "outputs", "gate": "gates", "add": "addends"}  # by role


def matrix_shader(device: Device, shape: Shape, formats: tuple[KernelFormat, ...]) -> Shader:
    return shader(
        shape.kernel,
        "".join(device.directives[feature] for feature in shape.features),
        **shape.constants(formats),
        MAX_TOKENS=MAX_TOKENS,
        MAX_SEGMENTS=MAX_SEGMENTS,
        ACTIVATIONS=ACTIVATIONS,
        NONE=NONE,
    )


class Products:
    """Ready to be dispatched in any tile shape."""

    def __init__(self, fused: Fused, resources: Resources, counted: int) -> None:
        self._resources, self._counted = resources, counted
        self._stages = {stage.operands["matrix"]: stage for stage in fused.stages}
        first = fused.stages[0]
        self._parts = resources.packs[first.operands["matrix"]].parts
        values = first.reads | first.writes  # a binding that goes unused gets x
        self._locations = {r: resources.values[values.get(r, values["x"])] for r in BINDINGS}

        self._bias_offsets, biases = {}, np.zeros(0, np.float32)
        for bias in (each for stage in fused.stages for each in stage.of(Vector).values()):
            self._bias_offsets[bias] = len(biases)
            padding = 0, padded(bias.size) - bias.size
            biases = np.concatenate([biases, np.pad(resources.vectors[bias], padding)])
        self._biases = (
            resources.arena.holding(biases) if len(biases) else self._locations["x"].buffer
        )

    @property
    def in_strips(self) -> bool:
        return self._parts[0][0].layout.format.in_strips

    def dispatches(self, shapes: Shapes, size: Size) -> list[Dispatch]:
        return [self._dispatch(part, shapes.of(size, self.in_strips)) for part in self._parts]

    def _dispatch(self, segments: list[Segment], shape: Shape) -> Dispatch:
        assert len(segments) == 1 or not self.in_strips, "strips have a dispatch of their own"
        formats = tuple(sorted({each.layout.format for each in segments}, key=lambda f: f.name))
        shape = shape.fitted([each.layout for each in segments])
        groups, entries, paths = 0, [], set()
        for segment in segments:
            lanes = shape.lanes_for(segment.layout)
            fields = self._fields(segment) | {"format": formats.index(segment.layout.format)}
            entries.append(packed(SEGMENT, **fields, first_group=groups, lanes=lanes))
            groups += -(-segment.rows // shape.group_rows(lanes))
            endings = (fields[role] != NONE for role in ("bias", "gate", "add"))
            paths.add((segment.rows, fields["columns"], fields["activation"], *endings))
        entries += [packed(SEGMENT, first_group=NONE)] * (MAX_SEGMENTS - len(segments))
        strides = packed(STRIDES, **{role: at.stride // 4 for role, at in self._locations.items()})
        table = b"".join([strides, *entries, self._counted.to_bytes(4, "little")])
        arena = self._resources.arena
        buffers = {
            "table": self._resources.table,
            "products": arena.holding(table, UNIFORM),
            "biases": self._biases,
            **arena.device.weights_in(segments[0].buffer),
            **{BINDINGS[role]: at.buffer for role, at in self._locations.items()},
        }
        kernel = matrix_shader(arena.device, shape, formats)
        weights = sum(each.rows * each.layout.columns for each in segments)
        per = shape.group_tokens
        return Dispatch(kernel, buffers, groups, self._counted, per, weights, frozenset(paths))

    def _fields(self, segment: Segment) -> dict[str, object]:
        stage, values = self._stages[segment.recipe.matrix], self._resources.values
        starts = {role: values[v].offset for role, v in (stage.reads | stage.writes).items()}
        starts |= {role: self._bias_offsets[bias] for role, bias in stage.of(Vector).items()}
        activation = stage.operands.get("activation")
        return {
            **dict.fromkeys(("bias", "gate", "add"), NONE),
            **{role: (start + segment.first_row) // 4 for role, start in starts.items()},
            "x": starts["x"] // 4,
            "place": segment.place,
            "columns": segment.recipe.matrix.columns,
            "activation": ACTIVATIONS.index(activation.name) if activation else NONE,
            "scale": segment.recipe.scale,
        }
