"""Short ways for a model file to name the weights of one part of one layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint import Checkpoint
from rwkv_web.models.parameters import Affine, Matrix, Memory, Vector
from rwkv_web.models.stages import Point, Shift


@dataclass(frozen=True)
class Scope:
    """The tensors under one prefix, such as `blocks.3.att.`."""

    checkpoint: Checkpoint
    layer: int | None = None
    part: str = ""  # "att" or "ffn"

    @property
    def prefix(self) -> str:
        block = "" if self.layer is None else f"blocks.{self.layer}."
        return f"{block}{self.part}." if self.part else block

    def has(self, name: str) -> bool:
        return self.prefix + name in self.checkpoint.tensors

    def vector(
        self, name: str, prepare: Callable[[Floats], Floats] | None = None, size: int = 0
    ) -> Vector:
        return Vector(self.prefix + name, size or self.checkpoint.spec.width, prepare)

    def affine(self, name: str) -> Affine:
        return Affine(self.vector(f"{name}.weight"), self.vector(f"{name}.bias"))

    def linear(self, name: str, sparse_input: bool = False) -> Matrix:
        name = f"{self.prefix}{name}.weight"
        rows, columns = self.checkpoint.tensors[name].shape
        return Matrix(name, rows, columns, sparse_input=sparse_input)

    def factor(self, name: str) -> Matrix:
        """A low-rank factor, which checkpoints hold as [inputs, outputs]."""
        return self.factors(name, 1)[0]

    def factors(self, name: str, count: int) -> list[Matrix]:
        """Factors held side by side, [inputs, count × outputs], or as [count, inputs, outputs]."""
        *stacked, columns, outputs = self.checkpoint.tensors[self.prefix + name].shape
        rows = outputs if stacked else outputs // count
        return [Matrix(self.prefix + name, rows, columns, True, i * rows) for i in range(count)]

    def shift(self, mixes: dict[str, Vector]) -> Shift:
        """The norm and token shift that open this part."""
        norm = replace(self, part="").affine("ln1" if self.part == "att" else "ln2")
        return Shift(norm, Memory(self.prefix + "shift", (self.checkpoint.spec.width,)), mixes)

    def heads(self) -> Memory:
        """The matrix state of versions 5 and later."""
        spec = self.checkpoint.spec
        return Memory(self.prefix + "wkv", (spec.heads, spec.head_size, spec.head_size))

    def point(self, name: str, *values: str, **renamed: str) -> Point:
        name = f"{self.part}.{name}" if self.part else name
        return Point(name, self.layer, {value: value for value in values} | renamed)
