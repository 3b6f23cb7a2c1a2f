"""One half of one layer, as a model file sees it: its weights, its state and its hook points."""

from dataclasses import dataclass
from typing import Any, ClassVar

from rwkv_web.models.graph import Input, Value
from rwkv_web.models.parameters import Memory, Named
from rwkv_web.models.stages import norm, shift


@dataclass(frozen=True, eq=False)
class Point:
    """A place in the graph where a hook may read or change values."""

    name: str
    layer: int | None
    reads: dict[str, Value]  # by the names that the hook knows
    hook: Any = None  # the Hook that runs here, once `with_hooks` has placed one
    writes: ClassVar[dict[str, Value]] = {}  # a hook changes values in place


class Mixer(Named):
    """The time mix ("att") or the channel mix ("ffn") of a layer. Its attributes are weights."""

    def __init__(self, top: Named, layer: int, half: str, shared: dict[str, Value]) -> None:
        super().__init__(top.checkpoint, f"blocks.{layer}.{half}")
        self.top = top  # the root of the checkpoint's names
        self.layer = layer
        self.half = half
        self.shared = shared  # values that early layers pass to later ones
        self.points: list[Point] = []

    def shifted(self, x: Value) -> tuple[Value, Value]:
        """h, the layer norm of x, and d = (the previous token's h) − h."""
        norm_name = "ln1" if self.half == "att" else "ln2"
        h = layer_norm(x, self.top[f"blocks.{self.layer}.{norm_name}"])
        return h, shift(Memory(f"{self.path}.shift", (x.width,)), h)

    def state(self, *shape: int, start: tuple[float, ...] = (0.0,)) -> Memory:
        """The recurrence's state: by default a matrix for each head, [key, value]."""
        spec = self.checkpoint.spec
        shape = shape or (spec.heads, spec.head_size, spec.head_size)
        return Memory(f"{self.path}.wkv", shape, start)

    def point(self, name: str, **values: Value | None) -> None:
        """Offer these values to hooks, as soon as all of them are written."""
        present = {role: value for role, value in values.items() if value is not None}
        self.points.append(Point(f"{self.half}.{name}", self.layer, present))


def layer_norm(x: Value, weights: Named, only: Input | None = None) -> Value:
    out: Value = norm(x, weights.weight, weights.bias, only)
    return out
