"""Fusion: which stages run as one dispatch. Each stage declares what its kernel can take in.

What one dispatch writes shares a buffer, so this also decides which values lie side by side.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rwkv_web.models.graph import Fusion, Stage, Value, product
from rwkv_web.models.liveness import Group
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory

# A dispatch may bind eight, and a chain's outputs, memory and vectors take one each.
MAX_INPUT_BUFFERS = 5


@dataclass(frozen=True, eq=False)
class Fused:
    """Stages that run together: a chain in one kernel, independent products, or a lone stage."""

    stages: tuple[Stage, ...]
    reads: tuple[Value, ...]  # the values that come from elsewhere
    stored: Group  # the values that it writes to memory, and does not just keep in registers

    @property
    def lead(self) -> Stage:
        """The stage whose kernels run them all."""
        return next((stage for stage in self.stages if stage.kind.fusion), self.stages[0])

    @property
    def matrices(self) -> list[Matrix]:
        return [matrix for stage in self.stages for matrix in stage.of(Matrix).values()]

    @property
    def memories(self) -> list[Memory]:
        return [memory for stage in self.stages for memory in stage.of(Memory).values()]


class FusedModel(NamedTuple):
    """A model's stages, grouped into dispatches."""

    model: Model
    from_host: Group  # the values that come with a step, in one buffer so that one write does it
    parts: list[list[Fused | Point]]  # as the model's

    def groups(self) -> Iterator[Fused]:
        return (each for part in self.parts for each in part if isinstance(each, Fused))

    def matrix_groups(self) -> list[list[Matrix]]:
        """Every matrix once, with those that the same dispatch reads."""
        seen: set[Matrix] = set()
        groups = []
        for fused in self.groups():
            new = [matrix for matrix in dict.fromkeys(fused.matrices) if matrix not in seen]
            seen.update(new)
            if new:
                groups.append(new)
        return groups


def fuse(model: Model) -> FusedModel:
    fuser = _Fuser(model)
    return FusedModel(model, fuser.from_host, [list(fuser.fuse(part)) for part in model.parts])


class _Fuser:
    """Groups a model's stages into the sets that are lowered together."""

    def __init__(self, model: Model) -> None:
        self.from_host = tuple(v for stage in model.host_stages for v in stage.writes.values())
        self._group_of: dict[Value, Group] = dict.fromkeys(self.from_host, self.from_host)
        self._readers: dict[Value, set[Stage | Point]] = defaultdict(set)
        for part in model.parts:
            for reader in part:
                for value in reader.reads.values():
                    self._readers[value].add(reader)

    def fuse(self, part: Part) -> Iterator[Fused | Point]:
        start = 0
        while start < len(part):
            first = part[start]
            if isinstance(first, Point):
                yield first
                start += 1
                continue
            following = _stages_from(part, start)
            stages = self._products(following) if first.kind is product else self._chain(following)
            yield self._fused(stages)
            start += len(stages)

    def _products(self, following: Iterator[Stage]) -> list[Stage]:
        """Neighbouring products that can share bindings, of which there is one for each role."""
        stages: list[Stage] = []
        sources: dict[str, Group] = {}
        for stage in following:
            if stage.kind is not product or any(v.stage in stages for v in stage.reads.values()):
                break
            own = {role: self._group_of[value] for role, value in stage.reads.items()}
            if any(sources.get(role, group) is not group for role, group in own.items()):
                break
            sources |= own
            stages.append(stage)
        return stages

    def _chain(self, following: Iterator[Stage]) -> list[Stage]:
        """The stages that one kernel declares it can do, or else the first stage alone."""
        first = next(following)
        chain = [first]
        if not first.kind.fusion or first.kind.fusion.before:
            second = next(following, None)
            if not (second and second.kind.fusion and second.kind.fusion.before is first.kind):
                return [first]
            chain.append(second)
        fusion = chain[-1].kind.fusion
        assert fusion
        if not all(_is_wired(stage, [first], fusion) for stage in chain[1:]):
            return [first]

        length_without_after = len(chain)
        for stage in following:
            if stage.kind is not fusion.after or not _is_wired(stage, chain, fusion):
                break
            chain.append(stage)
            if not fusion.repeats:
                break
        if len(chain) == length_without_after and not fusion.repeats:
            return [first]
        return chain if self._kernel_suffices(chain, fusion) else [first]

    def _kernel_suffices(self, chain: list[Stage], fusion: Fusion) -> bool:
        """Whether one dispatch can bind the chain's inputs, and write all that is wanted."""
        inputs = (value for stage in chain for value in stage.reads.values())
        buffers = {self._group_of[value] for value in inputs if value.stage not in chain}
        if len(buffers) > MAX_INPUT_BUFFERS:
            return False
        intermediates = (value for stage in chain[:-1] for value in stage.writes.values())
        return fusion.stores_intermediates or not any(
            self._escapes(v, chain) for v in intermediates
        )

    def _escapes(self, value: Value, stages: Sequence[Stage]) -> bool:
        """Whether a value is wanted outside these stages. One that nothing reads is a result."""
        readers = self._readers[value]
        return not readers or not readers.issubset(stages)

    def _fused(self, stages: list[Stage]) -> Fused:
        inputs = (value for stage in stages for value in stage.reads.values())
        reads = tuple(dict.fromkeys(value for value in inputs if value.stage not in stages))
        outputs = (value for stage in stages for value in stage.writes.values())
        stored = tuple(value for value in outputs if self._escapes(value, stages))
        self._group_of |= dict.fromkeys(stored, stored)
        return Fused(tuple(stages), reads, stored)


def _stages_from(part: Part, start: int) -> Iterator[Stage]:
    """The stages from an index up to the next hook."""
    for index in range(start, len(part)):
        each = part[index]
        if isinstance(each, Point):
            return
        yield each


def _is_wired(stage: Stage, chain: Sequence[Stage], fusion: Fusion) -> bool:
    """Whether a stage is connected to the chain before it as the fused kernel assumes."""
    # Stages of the repeated kind do not see one another.
    earlier = [each for each in chain if each.kind is not fusion.after]
    outputs: Mapping[str, Value] = {r: v for each in earlier for r, v in each.writes.items()}
    for role, operand in stage.operands.items():
        if role in fusion.links:
            if operand is not outputs.get(fusion.links[role]):
                return False
        elif isinstance(operand, Value) and operand.stage in chain:
            return False
        elif any(each.operands.get(role, operand) != operand for each in earlier):
            return False  # the kernel knows only one operand by each name
    return True
