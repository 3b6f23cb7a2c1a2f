"""A graph in which each sequence of a batch has its own LoRA, or none.

The LoRAs' factors are stacked along the rank, in one term beside each matrix. Every sequence has a
mask over that rank, with ones for its own LoRA's part: x Wᵀ + ((x downᵀ) ⊙ mask) upᵀ.

The mask is a memory, so it stays with the sequence's slot, also in speculative steps. The stacked
factors belong to the executor, so other LoRAs can be written into them without compiling again.
"""

from dataclasses import dataclass
from typing import NamedTuple

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Input, stage
from rwkv_web.models.low_rank import Term, with_terms
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory

MASK = "lora.mask"  # the name of the memory


class StackShape(NamedTuple):
    """The room that a graph has for LoRAs."""

    matrices: frozenset[Matrix] = frozenset()  # those that have a term
    rank: int = 0  # of all the LoRAs together

    def holds(self, other: "StackShape") -> bool:
        return self.rank >= other.rank and self.matrices >= other.matrices

    def factors_of(self, matrix: Matrix) -> tuple[Matrix, Matrix]:
        """The stacked factors beside a matrix: down, and up."""
        name = f"{matrix.name}.{matrix.first_row}.stacked"
        down = Matrix(f"{name}.down", self.rank, matrix.columns)
        up = Matrix(f"{name}.up", matrix.rows, self.rank)
        return down, up


@dataclass(frozen=True)
class MultiLoraModel(Model):
    """A model with stacked factors, which are written to its executor."""

    factors: tuple[Matrix, ...]

    @property
    def trained_matrices(self) -> tuple[Matrix, ...]:
        return self.factors


@stage("out")
def recall(memory: Floats) -> Floats:
    """The memory of each token's sequence, which stays as it is."""
    return memory


@stage("out")
def gather(x: Floats, only: list[int]) -> Floats:
    """The rows of x for the tokens listed."""
    return x[only]


def with_stacked_loras(model: Model, shape: StackShape) -> Model:
    """A copy of the model with room for LoRAs, or with a rank of 0 the model itself."""
    if shape.rank == 0:
        return model
    mask = recall(Memory(MASK, (shape.rank,)))
    output_mask = gather(mask, Input.OUTPUTS)  # the head has rows for the outputs only
    head = model.logits.stage.operands["matrix"]
    terms = {
        matrix: [Term(*shape.factors_of(matrix), output_mask if matrix == head else mask)]
        for matrix in shape.matrices
    }
    adapted = with_terms(model, terms)
    return MultiLoraModel(
        spec=adapted.spec,
        body=[mask.stage, *adapted.body],
        final=[*adapted.final, output_mask.stage] if head in terms else adapted.final,
        head=adapted.head,
        lookups=adapted.lookups,
        embedding=adapted.embedding,
        hidden=adapted.hidden,
        logits=adapted.logits,
        factors=tuple(factor for matrix in terms for factor in shape.factors_of(matrix)),
    )
