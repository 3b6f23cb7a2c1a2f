"""Connects a kernel to its operands, through WGSL functions that are named by their roles.

A kernel reads a value as `k(token, i)` and a vector as `weight(i)`, and writes with
`set_y(token, i, to)`. Only the operands that its code calls are bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.webgpu.compiler.dispatch import Dispatch, Grid, Resources
from rwkv_web.backends.webgpu.device.base import Buffer
from rwkv_web.backends.webgpu.shaders.templates import called_functions, expand, link
from rwkv_web.models.graph import Value
from rwkv_web.models.parameters import Vector


@dataclass(frozen=True)
class KernelOperands:
    """What is on offer to a kernel, by its name for each."""

    inputs: Mapping[str, Value | Vector]
    outputs: Mapping[str, Value] = field(default_factory=dict)
    buffers: Mapping[str, Buffer] = field(default_factory=dict)  # which it declares itself


def kernel_dispatch(
    file: str, resources: Resources, operands: KernelOperands, grid: Grid, **constants: Any
) -> Dispatch:
    """The dispatch of the kernel in wgsl/`file`.wgsl. `constants` go to its template."""
    body = expand(file, **constants)
    called = called_functions(body)
    preamble = _Preamble(resources)
    for role, value in operands.outputs.items():  # first, so that their buffers are writable
        if f"set_{role}" in called:
            preamble.add_output(role, value)
    for role, operand in operands.inputs.items():
        if role in called:
            preamble.add_input(role, operand)
    code, buffers = preamble.finish()
    buffers |= {"table": resources.step_table, **operands.buffers}
    # With an operand that the code ignores, it must pass the known-answer check again.
    return Dispatch(link(file, code, body), buffers, grid, variant=frozenset(operands.inputs))


class _Preamble:
    """Collects the accessors of one kernel, and the bindings that they go through."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._lines: list[str] = []
        self._names: dict[Buffer, str] = {}
        self._vectors: list[Floats] = []  # they share one buffer

    def add_output(self, role: str, value: Value) -> None:
        element = self._element(value, "read_write")
        self._lines.append(f"fn set_{role}(token: u32, i: u32, to: f32) {{ {element} = to; }}")

    def add_input(self, role: str, operand: Value | Vector) -> None:
        if isinstance(operand, Value):
            element = self._element(operand, "read")
            self._lines.append(f"fn {role}(token: u32, i: u32) -> f32 {{ return {element}; }}")
        else:
            offset = sum(map(len, self._vectors))
            self._vectors.append(self._resources.vectors[operand])
            self._lines.append(f"fn {role}(i: u32) -> f32 {{ return vectors[{offset}u + i]; }}")

    def finish(self) -> tuple[str, dict[str, Buffer]]:
        buffers = {name: buffer for buffer, name in self._names.items()}
        if self._vectors:
            self._lines.append("var<storage, read> vectors: array<f32>;")
            buffers["vectors"] = self._resources.arena.holding(np.concatenate(self._vectors))
        return "\n".join(self._lines), buffers

    def _element(self, value: Value, access: str) -> str:
        location = self._resources.values[value]
        if location.buffer not in self._names:
            name = f"values{len(self._names)}"
            self._names[location.buffer] = name
            self._lines.append(f"var<storage, {access}> {name}: array<f32>;")
        return (
            f"{self._names[location.buffer]}[token * {location.stride}u + {location.offset}u + i]"
        )
