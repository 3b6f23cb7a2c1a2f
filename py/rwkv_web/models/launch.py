"""What a stage declares about its GPU kernels: their files, and how their work is divided."""

from dataclasses import dataclass
from enum import Enum, auto


class Launch(Enum):
    """A kernel's launch shape. The back end works out the number of workgroups from it.

    A scan walks through one sequence's tokens in order, because it carries a state along.
    """

    THREAD_PER_CHANNEL = auto()  # for each token
    THREAD_PER_HEAD = auto()  # for each token
    WORKGROUP_PER_HEAD = auto()  # for each token
    WORKGROUP_PER_TOKEN = auto()
    SCAN_PER_CHANNEL = auto()  # a thread each
    SCAN_PER_STATE_COLUMN = auto()  # a thread each, which holds that column of a head's state
    SCAN_PER_HEAD = auto()  # a workgroup each, or a few
    MATRIX = auto()  # tiles of x Wᵀ, in a shape that is chosen for the GPU
    MATRIX_TRANSPOSED = auto()  # tiles of x W


@dataclass(frozen=True)
class Kernel:
    """One WGSL kernel of a stage. It is bound to those operands that its code uses."""

    launch: Launch = Launch.THREAD_PER_CHANNEL
    file: str | None = None  # under wgsl/, without the ending; by default the stage's name
    # A token's cost, in multiplications for each number in the state. Submits are cut by cost.
    state_cost: int = 0


@dataclass(frozen=True)
class History:
    """Scratch space, with an entry for each token, that a stage's kernels pass between them."""

    states: tuple[str, ...]  # the parts of an entry that are [heads, key, value]
    rows: tuple[str, ...]  # and those that are [width]
