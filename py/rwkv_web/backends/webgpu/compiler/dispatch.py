"""A dispatch as the compiler plans it, and the table that tells the kernels about each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.webgpu.compiler.allocation import Location
from rwkv_web.backends.webgpu.device.base import Arena, Buffer, Command
from rwkv_web.backends.webgpu.shaders.shapes import Shapes
from rwkv_web.backends.webgpu.shaders.templates import MAX_TOKENS, Shader, struct_type
from rwkv_web.backends.webgpu.weights.packs import Segment
from rwkv_web.models.graph import Value
from rwkv_web.models.parameters import Matrix, Memory, Vector
from rwkv_web.models.stages import GIVEN

STEP_TABLE = np.dtype(
    [("counts", "u4", 4), ("entries", struct_type("Entry", "include/step"), MAX_TOKENS)]
)
DRAFTED = GIVEN - 1  # in place of an id: the token that the GPU last drafted for this slot
READ_COST = 8  # fetching a weight takes about as long as this many multiplications by it
MIN_SPLIT_ROWS = 1024  # a matrix is not split finer than this, to keep the GPU full


class Counted(IntEnum):
    """What a dispatch has workgroups for. It is an index into a step's `Counts`."""

    TOKENS = 0
    RUNS = 1
    OUTPUTS = 2


class Counts(NamedTuple):
    """The size of a step, which is all that its list of commands depends on."""

    tokens: int
    runs: int
    outputs: int

    @classmethod
    def of(cls, step: Step) -> "Counts":
        return cls(len(step.tokens), len(step.runs), len(step.outputs))


class Grid(NamedTuple):
    """The workgroups of a dispatch: `x` of them for every `per` tokens, runs or outputs."""

    x: int
    counted: Counted
    per: int = 1


class Dispatch(NamedTuple):
    """A shader with its buffers and its grid, for a step of any size."""

    shader: Shader
    buffers: Mapping[str, Buffer]  # by the shader's names; any others are ignored
    grid: Grid
    multiplications: int = 0  # for each token
    variant: object = None  # what else, beside its code, decides what it should compute
    splits: int = 1  # of a product: the workgroups that share each tile's columns

    def command(self, bound: tuple[Any, Any], counts: Counts) -> Command:
        """The dispatch for one size of step. `bound` is from `Device.bind`."""
        x, counted, per = self.grid
        count = counts[counted]
        y = (count + per - 1) // per
        return Command(*bound, x, y, self.multiplications * (count + READ_COST))


@dataclass(frozen=True)
class Resources:
    """The buffers and the settings that stages are lowered against."""

    arena: Arena  # for what a dispatch needs of its own
    shapes: Shapes
    head_size: int
    step_table: Buffer
    last_drafts: Buffer  # [slots]
    history: Buffer
    values: Mapping[Value, Location]
    memories: Mapping[Memory, Buffer]  # each [slots, *memory.shape]
    segments: Mapping[Matrix, list[Segment]]
    vectors: Mapping[Vector, Floats]
    max_dispatch_weights: int | None  # a larger product is split, so that submits can stay short

    def segments_to_multiply(self, matrix: Matrix) -> list[Segment]:
        if self.max_dispatch_weights is None:
            return self.segments[matrix]
        most_rows = max(self.max_dispatch_weights // matrix.columns, MIN_SPLIT_ROWS)
        return [part for segment in self.segments[matrix] for part in segment.split(most_rows)]


def step_table(step: Step) -> Bytes:
    """`Step` of wgsl/include/step.wgsl, up to the last entry that is used."""
    table = np.zeros(1, STEP_TABLE)
    table["counts"][0, :3] = Counts.of(step)
    entries = table["entries"][0, : len(step.tokens)]
    entries["id"] = step.tokens
    entries["partner"] = np.arange(-1, len(entries) - 1)
    entries["output"][: len(step.outputs)] = step.outputs
    for index, run in enumerate(step.runs):
        entries["slot"][run.first : run.last + 1] = run.slot
        of_first_token, of_run = entries[run.first], entries[index]
        of_first_token["starts_run"] = True
        of_first_token["partner"] = run.last
        of_run["run_first"] = run.first
        of_run["run_tokens"] = run.tokens
        of_run["run_slot"] = run.slot
    return table.view(np.uint8)[: STEP_TABLE["counts"].itemsize + entries.nbytes]
