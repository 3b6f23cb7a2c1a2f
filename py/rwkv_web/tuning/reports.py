"""What a caller learns before, during and after a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rwkv_web.arrays import Floats


@dataclass(frozen=True)
class TuneEstimate:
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
    method: str
    steps: int  # as planned
    losses: list[float]
    held_out_losses: list[tuple[int, float]]  # with the steps done before each
    best_step: int  # the steps behind `tensors`
    stopped: Literal["signal", "not-finite"] | None
    message: str | None  # what to change, after a loss that was not finite or that only rose
    rank: int | None
    alpha: float | None
    cut: int  # examples that were over the length limit
    warnings: list[str]
    tensors: dict[str, Floats] = field(repr=False)
    saved: bytes = field(repr=False)  # for `resume`

    @cached_property
    def file(self) -> bytes:
        """What `state` or `lora` takes."""
        from rwkv_web.tuning.results import result_file

        return result_file(self)
