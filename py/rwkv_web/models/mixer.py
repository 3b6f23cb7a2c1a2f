"""One half of one layer, as a model file sees it: its weights, its state and its hook points."""

from dataclasses import dataclass
from typing import Any, ClassVar

from rwkv_web.models.graph import Input, Stage, Value
from rwkv_web.models.parameters import Memory, Named
from rwkv_web.models.stages import norm, shift


@dataclass(frozen=True, eq=False)
class Point:
    """A place where a hook may read or change values, by the names that the hook knows."""

    name: str
    layer: int | None
    reads: dict[str, Value]
    hook: Any = None  # see `with_hooks`
    writes: ClassVar[dict[str, Value]] = {}  # a hook changes values where they lie


class Mixer(Named):
    def __init__(self, top: Named, layer: int, half: str, shared: dict[str, Value]) -> None:
        """`half` is "att" or "ffn". `shared` holds the values that travel up through the layers."""
        super().__init__(top.checkpoint, f"blocks.{layer}.{half}")
        self.top, self.layer, self.half, self.shared = top, layer, half, shared
        self.points: list[Point] = []

    def shifted(self, x: Value) -> tuple[Value, Value]:
        """h, the layer norm of x, and d = (the previous token's h) − h."""
        h = layer_norm(x, self.top[f"blocks.{self.layer}.ln{1 if self.half == 'att' else 2}"])
        return h, shift(Memory(f"{self.path}.shift", (x.width,)), h)

    def state(self, *shape: int, start: tuple[float, ...] = (0.0,)) -> Memory:
        """What the recurrence remembers: by default a matrix for each head, [key, value]."""
        spec = self.checkpoint.spec
        return Memory(f"{self.path}.wkv", shape or (spec.heads, *2 * [spec.head_size]), start)

    def point(self, name: str, **values: Value | None) -> None:
        """Let hooks in once these are written."""
        present = {role: value for role, value in values.items() if value}
        self.points.append(Point(f"{self.half}.{name}", self.layer, present))


def layer_norm(x: Value, weights: Named, only: Input | None = None) -> Value:
    out: Value = norm(x, weights.weight, weights.bias, only)
    return out


def in_order(out: Value, points: list[Point], done: set[Stage]) -> list[Stage | Point]:
    """The stages that `out` needs beyond those `done`, which they then join, and the points.

    Each comes as early as it can, so that stages which can run side by side stand together.
    """
    depths: dict[Stage | Point, float] = {}

    def after(reader: Stage | Point) -> float:
        return max((depth(value.stage) for value in reader.reads.values()), default=0)

    def depth(stage: Stage) -> float:
        if stage not in done and stage not in depths:
            depths[stage] = after(stage) + (not stage.kind.rides)
        return depths.get(stage, 0)

    depth(out.stage)
    stages = sorted((each for each in depths if isinstance(each, Stage)), key=lambda s: s.serial)
    depths |= {point: after(point) + 0.5 for point in points}
    done.update(stages)
    return sorted([*stages, *points], key=depths.__getitem__)
