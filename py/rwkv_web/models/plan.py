"""A model that is extended with its loss and, for training, with its backward pass."""

from dataclasses import dataclass, field
from enum import IntEnum

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory


class Phase(IntEnum):
    """An index into `parts`. A plain model has the first three."""

    BODY = 0
    FINAL = 1
    HEAD = 2
    HEAD_BACK = 3
    BODY_BACK = 4

    @property
    def on_outputs(self) -> bool:
        """Whether it runs on a step's outputs only, and not on every token."""
        return self not in (Phase.BODY, Phase.BODY_BACK)


@dataclass(frozen=True)
class Plan(Model):
    """The graph that scoring and training run, on one sequence. tuning/backward.py makes it."""

    targets: Value  # from the host: the id that follows each output
    places: Value  # from the host: each token's index among the outputs, or −1
    scores: Value  # each output's loss, and its likeliest id
    head_back: Part = field(default_factory=list)
    body_back: Part = field(default_factory=list)
    factors: tuple[Matrix, ...] = ()  # of the LoRA in training: each pair's down, then its up
    frozen: dict[Matrix, Floats] = field(default_factory=dict)  # the factors of a request's LoRA
    gradients: dict[Memory | Matrix, Memory] = field(default_factory=dict)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.body, self.final, self.head, self.head_back, self.body_back

    @property
    def host_stages(self) -> list[Stage]:
        return [*self.lookups, self.targets.stage]

    @property
    def trained_matrices(self) -> tuple[Matrix, ...]:
        return (*self.factors, *self.frozen)
