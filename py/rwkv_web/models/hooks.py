"""Hooks: a user's function or WGSL snippet, run at a named point of the model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.errors import OptionError
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model, Part


class HookValues(dict[str, Floats]):
    """The values at a point, each [tokens, width]. Change them in place or assign new ones."""

    layer: int | None
    positions: NDArray[np.int64]  # how many tokens came before each one in its own call


@dataclass(frozen=True)
class Hook:
    """A function or a WGSL snippet to run at `point`, in every layer or in `layers`.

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


def call_hook(
    point: Point, values: Mapping[Value, Floats], positions: NDArray[np.int64]
) -> dict[Value, Floats]:
    """Run a hooked point's function, and return the point's values as it left them."""
    seen = HookValues({name: values[value] for name, value in point.reads.items()})
    seen.layer = point.layer
    seen.positions = positions
    point.hook.function(seen)
    if seen.keys() != point.reads.keys():
        names = ", ".join(point.reads)
        raise OptionError(f"The values at {point.name} are {names}; a hook adds or drops none.")
    changed = {}
    for name, value in point.reads.items():
        changed[value] = np.asarray(seen[name], np.float32)
        if changed[value].shape != values[value].shape:
            raise OptionError(
                f"A hook at {point.name} made {name} {changed[value].shape}; "
                f"it must stay {values[value].shape}."
            )
    return changed


def hook_points(model: Model) -> dict[str, list[str]]:
    """Each point of a model, in order, with the names of its values."""
    return {point.name: list(point.reads) for point in model.points}


def with_hooks(model: Model, hooks: Sequence[Hook]) -> Model:
    """The model as a back end takes it, with one point for each hook that runs, and no others."""
    for hook in hooks:
        _check_hook(model, hook)

    def hooked(part: Part) -> Part:
        result: Part = []
        for each in part:
            if isinstance(each, Stage):
                result.append(each)
            else:
                result += [replace(each, hook=hook) for hook in hooks if hook.applies(each)]
        return result

    body, final, head = map(hooked, model.parts)
    return replace(model, body=body, final=final, head=head)


def _check_hook(model: Model, hook: object) -> None:
    if not isinstance(hook, Hook) or (hook.function is None and hook.wgsl is None):
        raise OptionError("A hook is rwkv_web.Hook(point, function=..., or wgsl=...).")
    layers = {point.layer for point in model.points if point.name == hook.point}
    if not layers:
        raise OptionError(
            f"RWKV-{model.spec.version} has no point {hook.point!r}. "
            f"It has {', '.join(hook_points(model))}."
        )
    missing = set(hook.layers or ()) - layers
    if missing:
        raise OptionError(f"This model has no layer {min(missing)} at {hook.point}.")
