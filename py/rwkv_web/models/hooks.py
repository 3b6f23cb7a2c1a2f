"""Hooks: a user's function or WGSL snippet, run at a named point of the model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import OptionError
from rwkv_web.models.model import Model
from rwkv_web.models.stages import Point


class HookValues(dict[str, Floats]):
    """The values at a point, each [rows, width]. Change them in place or assign new ones."""

    def __init__(self, point: Point, values: Mapping[str, Floats]) -> None:
        super().__init__(values)
        self.layer = point.layer


@dataclass(frozen=True)
class Hook:
    """What to do at `point`, in every layer or in `layers`.

    `function` receives the values as NumPy arrays. `wgsl` is a list of statements that runs once
    per channel, with each value as an f32 variable, and never leaves the GPU. Where both are
    given they should do the same, and each back end takes the one that suits it.
    """

    point: str
    function: Callable[[HookValues], object] | None = None
    wgsl: str | None = None
    layers: Collection[int] | None = None

    def applies(self, point: Point) -> bool:
        return point.name == self.point and (self.layers is None or point.layer in self.layers)

    def call(self, point: Point, values: Mapping[str, Floats]) -> dict[str, Floats]:
        """Run `function` on the model's values, and return the point's as it left them."""
        assert self.function is not None
        seen = HookValues(point, {name: values[value] for name, value in point.values.items()})
        self.function(seen)
        if seen.keys() != point.values.keys():
            names = ", ".join(point.values)
            raise OptionError(f"The values at {point.name} are {names}; a hook adds or drops none.")
        changed = {}
        for name, value in point.values.items():
            changed[value] = np.asarray(seen[name], np.float32)
            if changed[value].shape != values[value].shape:
                raise OptionError(
                    f"A hook at {point.name} made {name} {changed[value].shape}; "
                    f"it must stay {values[value].shape}."
                )
        return changed


def hook_points(model: Model) -> dict[str, list[str]]:
    """Each point of a model, in order, with the names of its values."""
    return {stage.name: list(stage.values) for stage in model.stages if isinstance(stage, Point)}


def check_hooks(model: Model, hooks: Sequence[Hook]) -> None:
    points = [stage for stage in model.stages if isinstance(stage, Point)]
    for hook in hooks:
        if not isinstance(hook, Hook) or (hook.function is None and hook.wgsl is None):
            raise OptionError("A hook is rwkv_web.Hook(point, function=..., or wgsl=...).")
        layers = {point.layer for point in points if point.name == hook.point}
        if not layers:
            raise OptionError(
                f"RWKV-{model.spec.version} has no point {hook.point!r}. "
                f"It has {', '.join(hook_points(model))}."
            )
        if missing := set(hook.layers or ()) - layers:
            raise OptionError(f"This model has no layer {min(missing)} at {hook.point}.")
