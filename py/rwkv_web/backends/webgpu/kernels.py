"""The dispatch of every stage but products. A stage's kernel is the file of its name in `wgsl/`.

Kernels reach operands through functions that are written for them here, and named by role:
`k(token, i)`, `set_y(token, i, to)` and, for a vector, `weight(i)`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.webgpu.device import UNIFORM, Buffer
from rwkv_web.backends.webgpu.dispatch import GUESSED, MAX_TOKENS, RUNS, Dispatch, Resources
from rwkv_web.backends.webgpu.fusion import Fused
from rwkv_web.backends.webgpu.shaders import packed, shader, struct_type
from rwkv_web.models.graph import Value, mix
from rwkv_web.models.mixer import Point
from rwkv_web.models.parameters import Matrix, Memory, Vector
from rwkv_web.models.stages import embed, norm, readout

Inputs = Mapping[str, Value | Vector]  # by the kernel's name for each


class Roles(frozenset[str]):
    """Lets a template ask `#if has.g`."""

    __getattr__ = frozenset.__contains__


class Hooked(NamedTuple):
    name: str
    width: int


def stage_dispatches(fused: Fused, resources: Resources, counted: int) -> Iterator[Dispatch]:
    """The kernel is that of the stage with a memory, or else of the first."""
    lead = next((stage for stage in fused.stages if stage.of(Memory)), fused.stages[0])
    operands: dict[str, Any] = {}
    outputs: dict[str, Value] = {}
    constants: dict[str, Any] = {"MIXES": 0}
    for stage in fused.stages:
        number = constants["MIXES"] if stage.kind is mix else ""  # their roles repeat
        constants |= {"MIXES": constants["MIXES"] + (stage.kind is mix), **stage.kind.constants}
        for role, each in stage.operands.items():
            if not isinstance(each, Value) or each in fused.reads:
                operands[f"{role}{number}"] = each
        outputs |= {f"{role}{number}": v for role, v in stage.writes.items() if v in fused.stored}
    inputs = {role: each for role, each in operands.items() if isinstance(each, Value | Vector)}
    width, groups = fused.stored[0].width, -(-fused.stored[0].width // 64)
    head_size = resources.head_size or width  # RWKV-4 has no heads
    head, heads = resources.shapes.head.fitted(head_size), width // head_size
    constants |= {
        "has": Roles([*operands, *outputs]),
        "varies": Roles(role for role in inputs if isinstance(inputs[role], Value)),
        "FUSED": len(fused.stages) > 1,
        "WIDTH": width,
        "HEAD_SIZE": resources.head_size,
        "SIDE": resources.shapes.norm_side,
        "READOUT": len(fused.stages) > 1 and head.slices == 1,
        **head.constants(head_size),
    }
    variants = [{"memory": resources.memories[memory.name]} for memory in lead.of(Memory).values()]
    if fused.stages[0].kind in (norm, embed):  # a workgroup takes a token
        groups = 1
    elif lead.kind is readout:  # a head of a token
        groups = heads
    elif variants and not lead.kind.per_head:  # some channels, through a run
        counted = RUNS
    elif variants and head.slices == 1:  # a head, through a run
        groups, counted = heads, RUNS
    elif variants:  # a slice of a head, and then the readout works in place
        y = {"y": fused.stored[0]}
        name, groups = lead.kind.name, heads * head.slices
        yield dispatch(name, resources, groups, RUNS, inputs, y, variants[0], **constants)
        if len(fused.stages) > 1:
            yield dispatch(
                "readout", resources, heads, counted, inputs | y, outputs, {}, **constants
            )
        return
    for table in lead.of(Matrix).values():  # a dispatch for each buffer that it lies in
        for (segment,) in resources.packs[table].parts:
            part = struct_type("Part", "embed", "include/weights")
            fields = packed(
                part, place=segment.place, first_row=segment.first_row, scale=segment.recipe.scale
            )
            weights = resources.arena.device.weights_in(segment.buffer)
            uniform = resources.arena.holding(fields, UNIFORM)
            variants.append({"part": uniform, "guessed": resources.guessed, **weights})
            constants |= {"FORMATS": (segment.layout.format,), "GUESSED": GUESSED}
    for buffers in variants or [{}]:
        yield dispatch(
            lead.kind.name, resources, groups, counted, inputs, outputs, buffers, **constants
        )


def hook_dispatch(point: Point, resources: Resources, counted: int) -> Dispatch:
    values = {f"hooked_{name}": value for name, value in point.reads.items()}
    hooked = tuple(Hooked(name, value.width) for name, value in point.reads.items())
    groups = -(-max(each.width for each in hooked) // 64)
    constants = {"VALUES": hooked, "STATEMENTS": point.hook.wgsl}
    return dispatch("hook", resources, groups, counted, values, values, {}, **constants)


def dispatch(
    name: str,
    resources: Resources,
    groups: int,
    counted: int,
    inputs: Inputs,
    outputs: Mapping[str, Value],
    buffers: Mapping[str, Buffer],
    **constants: Any,
) -> Dispatch:
    names: dict[Buffer, str] = {}
    lines: list[str] = []
    vectors: list[Floats] = []

    def element(value: Value, access: str) -> str:
        at = resources.values[value]
        if at.buffer not in names:
            names[at.buffer] = f"values{len(names)}"
            lines.append(f"var<storage, {access}> {names[at.buffer]}: array<f32>;")
        return f"{names[at.buffer]}[token * {at.stride}u + {at.offset}u + i]"

    for role, value in outputs.items():  # first, so that their buffers are bound for writing
        target = element(value, "read_write")
        lines.append(f"fn set_{role}(token: u32, i: u32, to: f32) {{ {target} = to; }}")
    for role, source in inputs.items():
        if isinstance(source, Vector):
            offset = sum(map(len, vectors))
            vectors.append(resources.vectors[source])
            lines.append(f"fn {role}(i: u32) -> f32 {{ return vectors[{offset}u + i]; }}")
        else:
            read = element(source, "read")
            lines.append(f"fn {role}(token: u32, i: u32) -> f32 {{ return {read}; }}")

    bound = {name: buffer for buffer, name in names.items()} | {"table": resources.table, **buffers}
    if vectors:
        lines.append("var<storage, read> vectors: array<f32>;")
        bound["vectors"] = resources.arena.holding(np.concatenate(vectors))
    kernel = shader(name, "\n".join(lines), MAX_TOKENS=MAX_TOKENS, **constants)
    return Dispatch(kernel, bound, groups, counted)
