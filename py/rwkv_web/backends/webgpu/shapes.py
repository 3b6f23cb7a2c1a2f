"""Tile shapes of the matrix kernels. The best for a GPU is far too slow in software, and back."""

from dataclasses import dataclass, replace
from typing import Literal

# A step's size picks one of three shapes: for one token, for a few, or for many.
Size = Literal["one", "few", "many"]
SIZES: tuple[Size, ...] = ("one", "few", "many")


@dataclass(frozen=True)
class Shape:
    kernel: Literal["matvec", "matmul", "sparse"]
    threads: int
    tokens: int = 1  # for each thread
    lanes: int = 1  # matvec: threads that share rows
    quads: int = 1  # matvec: each thread takes four times this many rows
    subgroups: bool = False  # matvec: add across lanes in hardware; `lanes` must be `threads`
    # The most span × quads × tokens in the unrolled inner loop. More can take seconds to compile.
    unrolled: int = 128

    @property
    def group_rows(self) -> int:
        return 64 if self.kernel == "matmul" else self.threads // self.lanes * self.quads * 4

    @property
    def group_tokens(self) -> int:
        return self.tokens * (self.threads // 16 if self.kernel == "matmul" else 1)

    def for_strips(self) -> "Shape":
        """For a matrix with a sparse input. Its sums fill shared memory at one token."""
        if self.kernel == "matmul":
            return self
        if self.lanes > 1:
            return Shape("sparse", 128, lanes=128, quads=8)
        return Shape("sparse", 8, min(self.tokens, self.unrolled // 32), quads=8)

    def fitted(self, columns: int, span: int) -> "Shape":
        """For rows of this length, decoded this many values at a time."""
        if self.kernel == "matmul":
            return self
        # Lanes beyond the number of spans would have nothing to read.
        spans = columns // span
        lanes = min(self.lanes, 8 if spans <= 16 else 32 if spans <= 48 else self.lanes)
        tokens = min(self.tokens, self.unrolled // span)
        quads = min(self.quads, self.unrolled // (span * tokens), 32 // span)
        subgroups = self.subgroups and lanes == self.lanes
        return replace(self, lanes=lanes, tokens=tokens, quads=quads, subgroups=subgroups)


@dataclass(frozen=True)
class Shapes:
    one: Shape
    few: Shape
    many: Shape
    most_few: int  # the most tokens that count as a few
    norm_side: int  # a norm's workgroup is this squared
    unroll: bool = False  # the recurrences: it keeps S in registers, and is slow to compile

    def size_of(self, tokens: int) -> Size:
        return "one" if tokens == 1 else "few" if tokens <= self.most_few else "many"

    def of(self, size: Size) -> Shape:
        return {"one": self.one, "few": self.few, "many": self.many}[size]


HARDWARE = Shapes(
    one=Shape("matvec", 64, lanes=64),
    few=Shape("matvec", 64, tokens=4, lanes=32),
    many=Shape("matmul", 256, tokens=4),
    most_few=16,
    norm_side=16,
    unroll=True,
)
# Barriers are dear in software, and each load is made thread by thread.
SOFTWARE = Shapes(
    one=Shape("matvec", 16, quads=2),
    few=Shape("matvec", 16, tokens=4, quads=2),
    many=Shape("matvec", 16, tokens=8, quads=2),
    most_few=4,
    norm_side=4,
)

# What a measurement on the user's adapter chooses among, beside the shapes above.
HARDWARE_CHOICES: dict[Size, tuple[Shape, ...]] = {
    "one": (
        Shape("matvec", 64, lanes=64, subgroups=True),
        Shape("matvec", 128, lanes=128, subgroups=True),
        Shape("matvec", 128, lanes=32),
        Shape("matvec", 128, lanes=8),
    ),
    "few": (Shape("matvec", 64, tokens=4, lanes=64, subgroups=True),),
    "many": (Shape("matmul", 128, tokens=8), Shape("matmul", 128, tokens=4)),
}
SOFTWARE_CHOICES: dict[Size, tuple[Shape, ...]] = {
    "one": (Shape("matvec", 16), Shape("matvec", 16, quads=4)),
    "many": (Shape("matvec", 8, tokens=8, quads=4, unrolled=256),),
}
