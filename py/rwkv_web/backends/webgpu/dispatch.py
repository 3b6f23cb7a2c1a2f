"""A dispatch as Python plans it, and what the planning draws on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.webgpu.device import Arena, Buffer, Command
from rwkv_web.backends.webgpu.locations import Location
from rwkv_web.backends.webgpu.packs import Pack
from rwkv_web.backends.webgpu.shaders import Shader, struct_type
from rwkv_web.backends.webgpu.shapes import Shapes
from rwkv_web.models.graph import Value
from rwkv_web.models.parameters import Matrix, Vector
from rwkv_web.models.stages import GIVEN

MAX_TOKENS = 256  # entries in the step's table
TOKENS, RUNS, OUTPUTS = range(3)  # the counts of a step
ENTRY = struct_type("Entry", "include/step")
TABLE = np.dtype([("counts", "u4", 4), ("entries", ENTRY, MAX_TOKENS)])
GUESSED = GIVEN - 1  # in place of an id: the token that the GPU last guessed for this slot
READ_COST = 8  # fetching a weight takes about as long as this many multiplications by it


class Dispatch(NamedTuple):
    """`x` workgroups for every `per` of the step's count number `counted`."""

    shader: Shader
    buffers: Mapping[str, Buffer]
    x: int
    counted: int = TOKENS
    per: int = 1
    weights: int = 0  # that it multiplies by
    variant: object = None  # what else decides its path through the shader

    def command(self, bound: tuple[Any, Any], counts: Sequence[int]) -> Command:
        count = counts[self.counted]
        return Command(*bound, self.x, -(-count // self.per), self.weights * (count + READ_COST))


@dataclass(frozen=True)
class Resources:
    arena: Arena  # for what a dispatch needs of its own
    shapes: Shapes
    head_size: int
    table: Buffer
    guessed: Buffer  # [slots]
    values: Mapping[Value, Location]
    memories: Mapping[str, Buffer]  # each [slots, *memory.shape]
    packs: Mapping[Matrix, Pack]
    vectors: Mapping[Vector, Floats]


def counts_of(step: Step) -> tuple[int, int, int]:
    return len(step.tokens), len(step.runs), len(step.outputs)


def table_of(step: Step) -> NDArray[np.uint8]:
    """`Step` of wgsl/include/step.wgsl, as far as it is used."""
    table = np.zeros(1, TABLE)
    table["counts"][0, :3] = counts_of(step)
    entries = table["entries"][0, : len(step.tokens)]
    entries["id"], entries["other"] = step.tokens, np.arange(-1, len(entries) - 1)
    entries["output"][: len(step.outputs)] = step.outputs
    for index, (slot, first, tokens, _) in enumerate(step.runs):
        entries["slot"][first : first + tokens] = slot
        opening, run = entries[first], entries[index]
        opening["opens"], opening["other"] = True, first + tokens - 1
        run["run_first"], run["run_tokens"], run["run_slot"] = first, tokens, slot
    return table.view(np.uint8)[: TABLE["counts"].itemsize + entries.nbytes]
