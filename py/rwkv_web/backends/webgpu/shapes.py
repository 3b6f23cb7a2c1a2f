"""Tile shapes of the matrix kernels. The best for a GPU is far too slow in software, and back."""

from dataclasses import dataclass, replace
from typing import Literal

# A step's size picks one of three shapes: for one token, for a few, or for many.
Size = Literal["one", "few", "many"]
SIZES: tuple[Size, ...] = ("one", "few", "many")


@dataclass(frozen=True)
class Shape:
    kernel: Literal["matvec", "matmul"]
    threads: int
    tokens: int = 1  # for each thread
    lanes: int = 1  # matvec: threads that share rows
    quads: int = 1  # matvec: each thread takes four times this many rows
    subgroups: bool = False  # matvec: add across lanes in hardware; `lanes` must be `threads`

    @property
    def group_rows(self) -> int:
        return 64 if self.kernel == "matmul" else self.threads // self.lanes * self.quads * 4

    @property
    def group_tokens(self) -> int:
        return self.tokens * (self.threads // 16 if self.kernel == "matmul" else 1)

    def fitted(self, spans: int) -> "Shape":
        """For rows of this many spans. Lanes beyond that would have nothing to read."""
        lanes = min(self.lanes, 8 if spans <= 16 else 32 if spans <= 48 else self.lanes)
        return self if lanes == self.lanes else replace(self, lanes=lanes, subgroups=False)


@dataclass(frozen=True)
class Shapes:
    one: Shape
    few: Shape
    many: Shape
    most_few: int  # the most tokens that count as a few
    norm_side: int  # a norm's workgroup is this squared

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
)
# Barriers are dear in software, and each load is made thread by thread.
SOFTWARE = Shapes(
    one=Shape("matvec", 16, quads=2),
    few=Shape("matvec", 16, tokens=4, quads=2),
    many=Shape("matvec", 16, tokens=8, quads=2),
    most_few=4,
    norm_side=4,
)
