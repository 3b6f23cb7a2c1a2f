"""What a caller learns before, during and after a tuning run."""

from dataclasses import dataclass, field
from typing import Literal

from rwkv_web.arrays import Floats
from rwkv_web.errors import Detail

StopCause = Literal["signal", "not-finite"]
# Beside each are the keys of its `details`. The web app words them: see web/app/errors/advice.ts.
AdviceReason = Literal[
    "not-finite",  # step (the last that was finite), kept (the result's step)
    "loss-rose",
    "flat-gradients",
    "too-few-pairs",  # prompts (that are held out), needed
    "ordinary-limit",  # kept (the result's step)
    "ordinary-rose",  # before, after
    "examples-changed",  # step (from which a saved run went on)
]


@dataclass(frozen=True)
class Advice:
    """Something to tell the user about a run. Programs read its fields, as those of an error."""

    reason: AdviceReason
    details: dict[str, Detail]
    message: str


@dataclass(frozen=True)
class PairShares:
    """How a model ranks the two replies of some pairs. In each share, a tie counts as half."""

    leading: float  # the share with a positive margin: the chosen reply has gained on the other
    likelier: float  # the share whose chosen reply is the likelier one outright


@dataclass(frozen=True)
class Measurement:
    """The model's figures after some steps, on what it is not trained on."""

    step: int
    held_out_loss: float | None
    held_out: PairShares | None = None  # only for pairs, as are the next
    ordinary_loss: float | None = None  # the mean for a token of the ordinary replies
    own_reply_loss: float | None = None  # that of the model's own among them


@dataclass(frozen=True)
class PreferenceReport:
    """How far a run on pairs has come."""

    beta: float
    pairs: int  # to train on
    held_out_pairs: int
    too_few: bool  # for their shares to mean anything
    measurements: list[Measurement]
    before: Measurement | None  # of the model as it was
    after: Measurement | None  # of the result's step, unless a stop came before it was measured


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
    loss: float  # the mean for a scored token or a pair, before this step's update
    held_out_loss: float | None  # after it, where it was measured
    learning_rate: float
    gradient_norm: float  # before clipping
    tokens: int  # read in this step
    seconds: float
    seconds_left: float
    preference: PreferenceReport | None  # only for pairs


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
    advice: list[Advice]  # that message and any other remark, with fields
    preference: PreferenceReport | None  # only for pairs
    rank: int | None
    alpha: float | None
    cut: int  # examples that were over the length limit
    warnings: list[str]
    tensors: dict[str, Floats] = field(repr=False)  # the result, under RWKV-PEFT's names
    file: bytes = field(repr=False)  # the result, as `state` or `lora` takes it
    saved: bytes = field(repr=False)  # for `resume`
