"""The dispatch of each stage other than Project, and the stages that fuse into one.

These kernels reach their values and vectors through functions that are written for them here:
`name(row, i)`, `set_name(row, i, x)` and, for a vector, `name(i)`.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.webgpu.device import UNIFORM, Buffer
from rwkv_web.backends.webgpu.dispatch import MAX_ROWS, RUNS, Dispatch, Resources
from rwkv_web.backends.webgpu.shaders import shader
from rwkv_web.models import stages
from rwkv_web.models.parameters import Affine, Vector
from rwkv_web.models.stages import KeyControl, Point, Readout, Stage, Wkv6, Wkv7

Inputs = Mapping[str, str | Vector]  # by the kernel's name for each

FUSIONS = ((KeyControl, Wkv7, Readout), (Wkv6, Readout))


class Hooked(NamedTuple):
    name: str
    width: int


def fuse(sequence: Sequence[Stage]) -> Iterator[tuple[Stage, ...]]:
    """Group stages into dispatches. A point between two stages keeps them apart."""
    at = 0
    while at < len(sequence):
        ahead = tuple(map(type, sequence[at : at + 3]))
        size = next((len(types) for types in FUSIONS if ahead[: len(types)] == types), 1)
        yield tuple(sequence[at : at + size])
        at += size


class Kernels:
    def __init__(self, resources: Resources, counted: int) -> None:
        self.resources, self.counted = resources, counted

    def dispatches(self, group: tuple[Stage, ...]) -> list[Dispatch]:
        match group:
            case [stages.Embed() as embed]:
                return list(self._embed(embed))
            case [stages.Norm() as norm]:
                inputs = {"x": norm.x, **_affine(norm.affine)}
                return [self._normalising("norm", inputs, {"out": norm.out}, SELECT=norm.select)]
            case [stages.Shift() as shift]:
                return [self._shift(shift)]
            case [stages.Bilinear() as stage]:
                inputs = {"x": stage.x, "m": stage.matrix}
                return [self._per_channel("bilinear", inputs, {"out": stage.out})]
            case [stages.Wkv4() as wkv]:
                inputs = {**_same("r k v"), "w": wkv.w, "u": wkv.u}
                dispatch = self._per_channel("wkv4", inputs, _same("mixed"), wkv.memory.name)
                return [dispatch._replace(counted=RUNS)]
            case [Wkv6() as wkv]:
                return [self._wkv6(wkv, None)]
            case [Wkv6() as wkv, Readout() as readout]:
                return [self._wkv6(wkv, readout)]
            case [KeyControl() as control]:
                outputs = _same("kappa key value")
                constants: dict[str, Any] = {"HEAD_SIZE": control.head_size, "FIRST": control.first}
                return [self._per_channel("key_control", _control(control), outputs, **constants)]
            case [Wkv7() as wkv]:
                return [self._recurrence("wkv7", wkv, _same("r w a kappa key value"), None)]
            case [KeyControl() as control, Wkv7() as wkv, Readout() as readout] if readout.r_k:
                inputs = {**_control(control), **_same("r w"), "r_k": readout.r_k}
                return [self._recurrence("wkv7", wkv, inputs, readout, FIRST=control.first)]
            case [Readout() as readout]:
                return [self._readout(readout)]
        raise NotImplementedError(f"no kernel for {group}")

    def hook(self, point: Point, statements: str) -> Dispatch:
        values = {f"hooked_{name}": value for name, value in point.values.items()}
        hooked = tuple(Hooked(name, self._width(value)) for name, value in point.values.items())
        groups = -(-max(each.width for each in hooked) // 64)
        return self.dispatch("hook", groups, values, values, VALUES=hooked, STATEMENTS=statements)

    def _embed(self, stage: stages.Embed) -> Iterator[Dispatch]:
        for (piece,) in self.resources.packs[stage.table].parts:
            fields = struct.pack("<5If", *piece.place, piece.first_row, piece.recipe.scale)
            part = self.resources.arena.holding(fields, UNIFORM)
            buffers = {"part": part, **self.resources.arena.device.weights_in(piece.buffer)}
            constants = {"WIDTH": stage.table.columns, "FORMATS": (piece.layout.format,)}
            yield self.dispatch("embed", 1, {}, {"out": stage.out}, buffers, **constants)

    def _shift(self, stage: stages.Shift) -> Dispatch:
        shares = {f"share_{name}": share for name, share in stage.mixes.items()}
        return self._normalising(
            "shift",
            {"x": stage.x, **_affine(stage.affine), **shares},
            {name: name for name in stages.written(stage)},
            buffers=self._memory(stage.memory.name),
            MIXES=tuple(stage.mixes),
            KEEP=stage.keep,
        )

    def _wkv6(self, stage: Wkv6, readout: Readout | None) -> Dispatch:
        inputs = {**_same("r k v"), "w": stage.w, "u": stage.u}
        fixed = isinstance(stage.w, Vector)
        return self._recurrence("wkv6", stage, inputs, readout, FIXED_DECAY=fixed)

    def _recurrence(
        self, name: str, stage: Wkv6 | Wkv7, inputs: Inputs, readout: Readout | None, **more: Any
    ) -> Dispatch:
        heads, size, _ = stage.memory.shape
        dispatch = self.dispatch(
            name,
            heads,
            {**inputs, **_gated_norm(readout)} if readout else inputs,
            _same("mixed" if readout else "y"),
            self._memory(stage.memory.name),
            HEADS=heads,
            HEAD_SIZE=size,
            UNROLL=self.resources.shapes.unroll,
            FUSED=readout is not None,
            GATED=readout is not None and readout.gated,
            EPSILON=stages.GROUP_NORM_EPSILON,
            **more,
        )
        return dispatch._replace(counted=RUNS)

    def _readout(self, stage: Readout) -> Dispatch:
        bonus: Inputs = {**_same("r key value"), "r_k": stage.r_k} if stage.r_k else {}
        return self._per_channel(
            "readout",
            {"y": "y", **_gated_norm(stage), **bonus},
            _same("mixed"),
            HEAD_SIZE=stage.head_size,
            GATED=stage.gated,
            BONUS=bool(bonus),
            EPSILON=stages.GROUP_NORM_EPSILON,
        )

    def _normalising(
        self, name: str, inputs: Inputs, outputs: Mapping[str, str], **more: Any
    ) -> Dispatch:
        width, side = self._width(*outputs.values()), self.resources.shapes.norm_side
        epsilon = stages.LAYER_NORM_EPSILON
        return self.dispatch(
            name, 1, inputs, outputs, WIDTH=width, SIDE=side, EPSILON=epsilon, **more
        )

    def _per_channel(
        self, name: str, inputs: Inputs, outputs: Mapping[str, str], memory: str = "", **more: Any
    ) -> Dispatch:
        width = self._width(*outputs.values())
        buffers = self._memory(memory) if memory else {}
        return self.dispatch(name, -(-width // 64), inputs, outputs, buffers, WIDTH=width, **more)

    def _width(self, *names: str) -> int:
        return self.resources.values[names[0]].width

    def _memory(self, name: str) -> dict[str, Buffer]:
        return {"memory": self.resources.memories[name]}

    def dispatch(
        self,
        name: str,
        groups: int,
        inputs: Inputs,
        outputs: Mapping[str, str],
        buffers: Mapping[str, Buffer] = {},
        **constants: Any,
    ) -> Dispatch:
        preamble, bound = _accessors(self.resources, inputs, outputs)
        kernel = shader(name, preamble, MAX_ROWS=MAX_ROWS, **constants)
        bound |= {"table": self.resources.table, **buffers}
        return Dispatch(kernel, bound, groups, self.counted)


def _accessors(
    resources: Resources, inputs: Inputs, outputs: Mapping[str, str]
) -> tuple[str, dict[str, Buffer]]:
    """The functions through which a kernel reaches these, and the buffers that they name."""
    names: dict[Buffer, str] = {}
    lines: list[str] = []
    vectors: list[Floats] = []

    def element(value_name: str, access: str) -> str:
        value = resources.values[value_name]
        if value.buffer not in names:
            names[value.buffer] = f"values{len(names)}"
            lines.append(f"var<storage, {access}> {names[value.buffer]}: array<f32>;")
        return f"{names[value.buffer]}[row * {value.stride}u + {value.offset}u + i]"

    for role, value in outputs.items():  # first, so that their buffers are bound for writing
        target = element(value, "read_write")
        lines.append(f"fn set_{role}(row: u32, i: u32, to: f32) {{ {target} = to; }}")
    for role, source in inputs.items():
        if isinstance(source, Vector):
            offset = sum(map(len, vectors))
            vectors.append(resources.vectors[source])
            lines.append(f"fn {role}(i: u32) -> f32 {{ return vectors[{offset}u + i]; }}")
        else:
            read = element(source, "read")
            lines.append(f"fn {role}(row: u32, i: u32) -> f32 {{ return {read}; }}")

    buffers = {name: buffer for buffer, name in names.items()}
    if vectors:
        lines.append("var<storage, read> vectors: array<f32>;")
        buffers["vectors"] = resources.arena.holding(np.concatenate(vectors))
    return "\n".join(lines), buffers


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


def _affine(affine: Affine) -> Inputs:
    return {"weight": affine.weight, "bias": affine.bias}


def _gated_norm(readout: Readout) -> Inputs:
    return {**_affine(readout.affine), **_same("g" if readout.gated else "")}


def _control(stage: KeyControl) -> Inputs:
    values = _same("k a v_first" if stage.first else "k a v_first v v_gate")
    return {**values, "k_k": stage.k_k, "k_a": stage.k_a}
