"""Which stages run as one dispatch. That also decides which values lie side by side."""

from dataclasses import dataclass

from rwkv_web.backends.sharing import Group
from rwkv_web.models.graph import Stage, Value, mix, product
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.stages import norm, shift

# Kernels that do several stages at once, unless a hook stands between them.
CHAINS = (("key_control", "delta_rule", "readout"), ("linear_attention", "readout"))


@dataclass(frozen=True, eq=False)
class Fused:
    stages: tuple[Stage, ...]
    reads: dict[Value, None]  # in order; those that come from elsewhere
    stored: Group  # those that it writes and something else reads

    @property
    def matrices(self) -> list[Matrix]:
        return [matrix for stage in self.stages for matrix in stage.of(Matrix).values()]


def fuse(model: Model) -> list[list[Fused | Point]]:
    """The model's lookups, which the host writes at once, and then its three parts."""
    homes: dict[Value, Stage] = {}  # the first stage of the dispatch that writes each
    homes |= {value: model.lookups[0] for each in model.lookups for value in each.writes.values()}
    parts = [_grouped(part, homes) for part in model.parts]
    parts.insert(0, [tuple(model.lookups)])
    needed = {model.hidden, model.logits} | {
        value
        for part in model.parts
        for each in part
        for value in each.reads.values()
        if homes[value] is not next(map(homes.get, each.writes.values()), None)
    }

    def fused(stages: tuple[Stage, ...]) -> Fused:
        written = [value for stage in stages for value in stage.writes.values()]
        reads = (value for stage in stages for value in stage.reads.values())
        outer = dict.fromkeys(value for value in reads if value not in written)
        return Fused(stages, outer, tuple(value for value in written if value in needed))

    return [[each if isinstance(each, Point) else fused(each) for each in part] for part in parts]


def _grouped(part: Part, homes: dict[Value, Stage]) -> list[tuple[Stage, ...] | Point]:
    def joins(first: Stage, stage: Stage) -> bool:
        sources = {role: homes[value] for role, value in stage.reads.items()}
        if first.kind is stage.kind is product:  # each role has one binding
            return sources == {role: homes[value] for role, value in first.reads.items()}
        return (
            first.kind is norm and stage.kind in (shift, mix) and set(sources.values()) == {first}
        )

    names = [each.kind.name if isinstance(each, Stage) else "" for each in part]
    groups: list[tuple[Stage, ...] | Point] = []
    current: list[Stage] = []
    chained = 0  # the stages before this one are in a chain
    for at, each in enumerate(part):
        if isinstance(each, Point):
            groups.append(each)
            current = []
            continue
        if current and (at < chained or joins(current[0], each)):
            groups.pop()
        else:
            current = []
            chained = at + next((len(c) for c in CHAINS if tuple(names[at : at + len(c)]) == c), 0)
        current.append(each)
        groups.append(tuple(current))
        homes |= dict.fromkeys(each.writes.values(), current[0])
    return groups
