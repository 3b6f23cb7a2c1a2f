"""Tile shapes: how the matrix kernels and the recurrences divide their work among threads.

The best shapes for a GPU are far too slow on a software adapter, and the reverse is poor too.
A team is the threads, called its lanes, that share some rows. A quad is four rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from rwkv_web.backends.webgpu.shaders.layouts import KernelFormat, RowLayout
from rwkv_web.backends.webgpu.shaders.rounding import (
    divide_up,
    power_of_two_above,
    power_of_two_below,
)

# A step's size picks one of three shapes: for one token, for a few, or for many.
Size = Literal["one", "few", "many"]
SIZES: tuple[Size, ...] = ("one", "few", "many")

MAX_THREADS = 256  # in a workgroup
MIN_LANES = 8  # of a team that shares at all: gather_sums.wgsl adds in eights
REDUCTION_VECTORS = 256  # vectors of shared memory through which teams add, 4 KiB
MAX_FETCHED_QUADS = 32  # quads × the values in a fetch, that a thread holds in registers
SHARED_BYTES = 16 << 10  # of a workgroup
STEP_TOKENS = 256  # the most in a step on a GPU, unless longer steps are found to be faster
MAX_SPLITS = 8  # of a tile's columns
MIN_SPLIT_COLUMNS = 512  # in each split; with fewer, adding the splits up costs too much


@dataclass(frozen=True)
class Shape:
    """The tile shape of a matrix kernel."""

    kernel: Literal["matvec", "matmul", "sparse"]
    threads: int
    tokens: int = 1  # for each thread
    quads: int = 1  # a team takes four times this many rows; in matmul, a workgroup does
    lanes: int = 1  # the most threads in a team
    walk: int = 1  # a team is small enough for each lane to fetch this many times
    subgroups: bool = False  # add across lanes in hardware, where the team is the workgroup
    depth: int = 32  # matmul: the columns of a tile
    half: bool = False  # matmul: a tile of f16 weights stays f16
    # The most weights × tokens, over 4, in the unrolled inner loop. More take seconds to compile.
    unrolled: int = 128
    pairs: bool = False  # matvec, for one token and one quad: a thread takes two rows, not four
    thread_quads: int = 1  # matmul: the quads whose sums each thread holds
    fill: int = 0  # matmul: columns are split while that gives no more workgroups than this

    @property
    def group_tokens(self) -> int:
        """The tokens that one workgroup takes."""
        if self.kernel == "matmul":
            return self.tokens * self.threads * self.thread_quads // self.quads
        return self.tokens

    @property
    def features(self) -> set[str]:
        """What the device must offer, by WebGPU's names."""
        if self.subgroups:
            return {"subgroups"}
        return {"shader-f16"} if self.half else set()

    @property
    def multiply_adds_per_read(self) -> float:
        """The multiply-adds of matmul's inner loop for each vec4 read from shared memory."""
        rows = 4 * self.thread_quads
        return 4 * rows * self.tokens / (rows + self.tokens)

    def splits_for(self, row_tiles: int, columns: int) -> int:
        """How many workgroups share a tile's columns.

        It is the same in a step of any length, so a token's sums are always added in one order.
        """
        workgroups = row_tiles * divide_up(STEP_TOKENS, self.group_tokens)
        most = min(MAX_SPLITS, self.fill // workgroups, columns // MIN_SPLIT_COLUMNS)
        return max(1, power_of_two_below(most))

    def group_rows(self, lanes: int) -> int:
        """The rows that one workgroup takes, with teams of this size."""
        teams = 1 if self.kernel == "matmul" else self.threads // lanes
        return 4 * self.quads * teams

    def lanes_for(self, layout: RowLayout) -> int:
        """The size of a team. A short row gets a small one, since more lanes would only idle."""
        fetches = layout.columns // (4 if self.kernel == "sparse" else layout.format.fetched)
        if self.pairs:
            fetches *= 2  # each half of the team walks the whole row
        enough = power_of_two_above(fetches // self.walk)
        return min(self.lanes, max(MIN_LANES, enough))

    def fitted(self, layouts: Sequence[RowLayout]) -> "Shape":
        """This shape, cut down to suit one dispatch over these matrices."""
        if self.kernel == "matmul":
            return replace(self, half=self.half and all(e.dtype.name == "F16" for e in layouts))
        if self.kernel == "sparse":
            return self
        fetched = max(layout.format.fetched for layout in layouts)
        tokens = min(self.tokens, self.unrolled // fetched)
        quads = min(self.quads, self.unrolled // (fetched * tokens), MAX_FETCHED_QUADS // fetched)
        subgroups = self.subgroups and all(self.lanes_for(e) == self.threads for e in layouts)
        return replace(self, tokens=tokens, quads=quads, subgroups=subgroups)

    def constants(self, formats: Sequence[KernelFormat]) -> dict[str, Any]:
        """The template's constants. A team's size is not among them, and so costs no compile."""
        sums = self.quads * self.tokens
        at_once = min(sums, REDUCTION_VECTORS // self.threads)
        return {
            "FORMATS": tuple(
                replace(
                    each,
                    index=index,
                    shares_levels=self.lanes > 1 and each.looked_up,
                    scales_sums=self.tokens == 1 and each.scaled,
                )
                for index, each in enumerate(formats)
            ),
            "THREADS": self.threads,
            "TOKENS": self.tokens,
            "QUADS": self.quads,
            "ROWS": 2 if self.pairs else self.quads * 4,
            "PAIRS": self.pairs,
            "THREAD_QUADS": self.thread_quads,
            "OCTETS": self.quads // 2,
            "SUMS": sums,
            "AT_ONCE": at_once,
            "ROUNDS": sums // at_once,
            "SHARED": self.lanes > 1,
            "SUBGROUPS": self.subgroups,
            "DEPTH": self.depth,
            "HALF": self.half,
        }


@dataclass(frozen=True)
class HeadShape:
    """The shape of a matrix recurrence. Both counts are powers of 2, and slices ≤ parts."""

    parts: int = 1  # threads that share a value's column of S
    slices: int = 1  # workgroups that share a head's values; the readout then runs apart
    unroll: bool = False  # it keeps S in registers, and is slow to compile
    # The tokens that it loads into shared memory at once. With more than one, the stage's kernel
    # for prompts is used, and the readout runs apart.
    staged: int = 1

    @property
    def features(self) -> set[str]:
        return set()

    def fitted(self, head_size: int) -> "HeadShape":
        """This shape, cut down so that it divides the head and fits a workgroup."""
        parts, slices = math.gcd(self.parts, head_size), math.gcd(self.slices, head_size)
        while parts > slices and head_size // slices * parts > MAX_THREADS:
            parts //= 2
        shape = replace(self, parts=parts, slices=slices)
        while shape.staged > 1 and shape.staging_bytes(head_size) > SHARED_BYTES:
            shape = replace(shape, staged=shape.staged // 2)
        return shape

    def staging_bytes(self, head_size: int) -> int:
        """The shared memory of wgsl/delta_rule_staged.wgsl, which needs the most."""
        values = head_size // self.slices
        token_floats = 5 * head_size + values + 1
        exchanged_floats = 4 * values * self.parts
        return 4 * (self.staged * token_floats + exchanged_floats)

    @property
    def can_read_out(self) -> bool:
        """Whether the recurrence's kernel can do the readout too."""
        return self.slices == 1 and self.staged == 1

    def constants(self, head_size: int) -> dict[str, Any]:
        return {
            "PARTS": self.parts,
            "PARTED": self.parts > 1,
            "KEYS": head_size // self.parts,
            "SLICES": self.slices,
            "UNROLL": self.unroll,
            "STAGED": self.staged,
        }


@dataclass(frozen=True)
class StepShape:
    """The length of a step of a prompt. A longer one has more tiles, and takes more memory."""

    tokens: int = STEP_TOKENS

    @property
    def features(self) -> set[str]:
        return set()


@dataclass(frozen=True)
class DraftShape:
    """The shape of the sampler that drafts tokens.

    One workgroup leaves most of a card idle, but several need a dispatch for each pass.
    """

    groups: int = 1  # workgroups that share a row of logits

    @property
    def features(self) -> set[str]:
        return set()


@dataclass(frozen=True)
class Shapes:
    """All the shapes that a model runs with."""

    one: Shape
    few: Shape
    many: Shape
    most_few: int  # the most tokens that count as a few
    norm_side: int  # a norm's workgroup is this squared
    # For matrices in strips, where the others have teams.
    strips: Shape = Shape("sparse", 128, lanes=128, quads=4)
    head: HeadShape = HeadShape()  # for one token or a few
    prompt_head: HeadShape = HeadShape()  # for many
    step: StepShape = StepShape()
    draft: DraftShape = DraftShape()

    def size_of(self, tokens: int) -> Size:
        if tokens == 1:
            return "one"
        return "few" if tokens <= self.most_few else "many"

    def head_of(self, size: Size) -> HeadShape:
        """The shape of the recurrence in a step of this size."""
        return self.prompt_head if size == "many" else self.head

    def of(self, size: Size, in_strips: bool = False) -> Shape:
        """The shape of a product in a step of this size."""
        shape = {"one": self.one, "few": self.few, "many": self.many}[size]
        if not in_strips or shape.kernel == "matmul":
            return shape
        if shape.lanes > 1:
            return self.strips
        return Shape("sparse", 8, min(shape.tokens, shape.unrolled // 32), quads=8)


HARDWARE = Shapes(
    one=Shape("matvec", 64, lanes=64),
    few=Shape("matvec", 64, tokens=4, lanes=32),
    many=Shape("matmul", 256, tokens=4, quads=16),
    most_few=16,
    norm_side=16,
    head=HeadShape(parts=4, unroll=True),
    prompt_head=HeadShape(parts=4, slices=2, unroll=True, staged=8),
)
# Barriers are slow in software, and each load is made thread by thread.
SOFTWARE = Shapes(
    one=Shape("matvec", 16, quads=2),
    few=Shape("matvec", 16, tokens=4, quads=2),
    many=Shape("matvec", 16, tokens=8, quads=2),
    most_few=4,
    norm_side=4,
)

# The alternatives that calibration times against the defaults above, by field of
# Shapes. A load has time for only some, so the likeliest gains come first.
Choices = Mapping[str, Sequence[Shape | HeadShape | StepShape | DraftShape]]
HARDWARE_CHOICES: Choices = {
    "one": (
        Shape("matvec", 64, lanes=64, walk=4),
        Shape("matvec", 64, lanes=64, subgroups=True),
        Shape("matvec", 128, lanes=128),
        Shape("matvec", 128, lanes=128, walk=4),
        Shape("matvec", 256, lanes=256),
        Shape("matvec", 128, lanes=128, pairs=True),
        Shape("matvec", 256, lanes=256, pairs=True),
    ),
    "many": (
        Shape("matmul", 64, tokens=4, quads=8, depth=16),  # 32 rows × 32 tokens, in 4 KiB
        # 128 × 128, in 16 KiB, with 8 × 8 sums a thread
        Shape("matmul", 256, tokens=8, quads=32, depth=16, thread_quads=2, fill=256),
        Shape("matmul", 128, tokens=8, quads=16, depth=16, half=True),  # 64 × 64, in 6 KiB
        Shape("matmul", 128, tokens=8, quads=16),  # 64 × 64, in 16 KiB
        Shape("matmul", 32, tokens=4, quads=4),  # 16 × 32, in 6 KiB
        Shape("matmul", 256, tokens=4, quads=16, fill=512),  # the default, with splits
        Shape("matmul", 128, tokens=8, quads=32, depth=16, thread_quads=2, fill=512),  # 128 × 64
        Shape("matmul", 64, tokens=8, quads=16, depth=16, thread_quads=2, fill=1024),  # 64 × 64
        Shape("matmul", 256, tokens=8, quads=32, depth=16, thread_quads=2),  # 128 × 128, unsplit
    ),
    "strips": (Shape("sparse", 128, lanes=128, quads=8), Shape("sparse", 256, lanes=256, quads=2)),
    "head": (HeadShape(parts=4, slices=4, unroll=True), HeadShape(parts=2, unroll=True)),
    "draft": (DraftShape(64), DraftShape(16)),
    "prompt_head": (
        HeadShape(parts=8, slices=4, unroll=True, staged=8),
        HeadShape(parts=4, slices=4, unroll=True, staged=4),
        HeadShape(parts=2, slices=2, unroll=True, staged=4),
        HeadShape(parts=4, unroll=True),  # a token at a time, with the readout
    ),
    "few": (Shape("matvec", 64, tokens=4, lanes=64, subgroups=True),),
    "step": (StepShape(512), StepShape(1024)),
}
SOFTWARE_CHOICES: Choices = {
    "one": (Shape("matvec", 16), Shape("matvec", 16, quads=4)),
    "many": (Shape("matvec", 8, tokens=8, quads=4, unrolled=256),),
}
