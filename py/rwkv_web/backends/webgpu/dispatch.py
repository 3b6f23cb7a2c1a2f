"""A dispatch as Python plans it, and what the planning draws on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.webgpu.device import Arena, Buffer
from rwkv_web.backends.webgpu.packs import Pack
from rwkv_web.backends.webgpu.shaders import Shader
from rwkv_web.backends.webgpu.shapes import Shapes
from rwkv_web.backends.webgpu.values import Value
from rwkv_web.models.parameters import Matrix, Vector

MAX_ROWS = 256  # entries in the step's table
TABLE_BYTES = 16 + 32 * MAX_ROWS
ROWS, RUNS, OUTPUTS = range(3)  # the counts of a step


class Dispatch(NamedTuple):
    """`x` workgroups for every `per` of the step's count number `counted`."""

    shader: Shader
    buffers: Mapping[str, Buffer]
    x: int
    counted: int = ROWS
    per: int = 1


@dataclass(frozen=True)
class Resources:
    arena: Arena  # for what a dispatch needs of its own
    shapes: Shapes
    table: Buffer
    values: dict[str, Value]
    memories: Mapping[str, Buffer]  # each [slots, *memory.shape]
    packs: Mapping[Matrix, Pack]
    vectors: Mapping[Vector, Floats]


def counts_of(step: Step) -> tuple[int, int, int]:
    return len(step.tokens), len(step.runs), len(step.outputs)


def table_of(step: Step) -> np.typing.NDArray[np.uint32]:
    """`Step` of wgsl/include/step.wgsl, as far as it is used."""
    words = [*counts_of(step), 0]
    tokens = step.tokens.tolist()
    for slot, first, rows in step.runs:
        for row in range(first, first + rows):
            other = first + rows - 1 if row == first else row - 1
            words += tokens[row], slot, row == first, other, 0, 0, 0, 0
    for index, (slot, first, rows) in enumerate(step.runs):
        words[8 * index + 8 : 8 * index + 11] = first, rows, slot
    for index, row in enumerate(step.outputs):
        words[8 * index + 11] = row
    return np.array(words, np.uint32)
