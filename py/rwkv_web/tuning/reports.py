"""What a caller learns before, during and after a tuning run."""

from dataclasses import dataclass, field
from typing import Literal

from rwkv_web.arrays import Floats

StopCause = Literal["signal", "not-finite"]


@dataclass(frozen=True)
class TuneEstimate:
    """The time and memory that a run would take."""

    steps: int
    batch: int
    examples: int  # to train on
    held_out: int
    tokens: int  # read in all the steps
    parameters: int
    memory_bytes: int  # in all, with the weights
    extra_bytes: int  # beyond the loaded model
    step_seconds: float
    seconds: float  # for the steps that are left, and the held-out losses between them
    warnings: list[str]


@dataclass(frozen=True)
class TuneStep:
    """The figures of a step that has just ended."""

    step: int  # done so far
    steps: int
    loss: float  # the mean for a scored token, before this step's update
    held_out_loss: float | None  # after it, where it was measured
    learning_rate: float
    gradient_norm: float  # before clipping
    tokens: int  # read in this step
    seconds: float
    seconds_left: float


@dataclass(frozen=True)
class TuneRun:
    """A run that has ended, with its result."""

    method: str
    steps: int  # as planned
    losses: list[float]
    held_out_losses: list[tuple[int, float]]  # each after the number of steps done
    best_step: int  # the steps behind the result. With 0, the result changes nothing.
    stopped: StopCause | None
    message: str | None  # what to change, if the run went wrong
    rank: int | None
    alpha: float | None
    cut: int  # examples that were over the length limit
    warnings: list[str]
    tensors: dict[str, Floats] = field(repr=False)  # the result, under RWKV-PEFT's names
    file: bytes = field(repr=False)  # the result, as `state` or `lora` takes it
    saved: bytes = field(repr=False)  # for `resume`
