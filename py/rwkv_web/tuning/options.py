"""The options of a tuning run, checked, with the defaults that follow from its examples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.options import OptionReader, listed, number, wrong
from rwkv_web.tuning.datasets.split import shuffled

MAX_STEPS = 1_000_000
MAX_BATCH = 4096
MAX_RANK = 256
MAX_MATRIX_NAMES = 16

METHODS = ("state", "lora")

DEFAULT_BATCH = 4
DEFAULT_RANK = 8
DEFAULT_BETA = 0.1
DEFAULT_SAVE_SECONDS = 30
DEFAULT_MAX_STEPS = 2000
DEFAULT_MAX_WARMUP = 10


class _Schedule(NamedTuple):
    """The defaults that depend on the loss."""

    learning_rates: dict[str, float]  # by method
    epochs: int
    min_steps: int


# A state's rate for examples is RWKV-PEFT's. Those for pairs were found on the starter model.
_EXAMPLES_SCHEDULE = _Schedule({"state": 1.0, "lora": 1e-3}, epochs=3, min_steps=100)
_PAIRS_SCHEDULE = _Schedule({"state": 0.05, "lora": 5e-4}, epochs=1, min_steps=40)

Callback = Callable[[Any], object]  # which may be async


@runtime_checkable
class StopSignal(Protocol):
    """An `asyncio.Event` or a `threading.Event`."""

    def is_set(self) -> bool: ...


@dataclass(frozen=True)
class TuneOptions:
    """What to train and how. The manual's page on tuning describes each field."""

    method: str
    rank: int
    alpha: float
    matrices: tuple[str, ...] | None
    steps: int
    batch: int
    learning_rate: float
    final_learning_rate: float
    warmup: int
    clip: float
    seed: int
    held_out_every: int
    beta: float
    ordinary_limit: float | None
    limits_ordinary_loss: bool  # to `ordinary_limit`, or else to a default
    on_step: Callback | None
    on_save: Callback | None
    save_every: float  # seconds
    signal: StopSignal | None
    resume: object

    def learning_rate_at(self, steps_done: int) -> float:
        """The rate of the next step: a linear warm-up, and then half a cosine."""
        if steps_done < self.warmup:
            return self.learning_rate * (steps_done + 1) / self.warmup
        decay_steps = max(self.steps - self.warmup - 1, 1)
        remaining = (1 + math.cos(math.pi * (steps_done - self.warmup) / decay_steps)) / 2
        span = self.learning_rate - self.final_learning_rate
        return self.final_learning_rate + remaining * span

    def batch_indices(self, steps_done: int, example_count: int) -> list[int]:
        """The examples of the next step. They follow from the seed alone, so a run can resume."""
        indices = []
        for position in range(steps_done * self.batch, (steps_done + 1) * self.batch):
            epoch, index = divmod(position, example_count)
            indices.append(shuffled(example_count, f"{self.seed} {epoch}")[index])
        return indices


def read_options(
    given: Mapping[str, object], example_count: int, are_pairs: bool = False
) -> TuneOptions:
    """Check a caller's options, for a run on this many examples."""
    options = OptionReader(given)
    method = options.choice("method", "state", METHODS)
    schedule = _PAIRS_SCHEDULE if are_pairs else _EXAMPLES_SCHEDULE
    if method != "lora":
        _refuse_lora_options(options)
    rank = options.integer("rank", DEFAULT_RANK, 1, MAX_RANK)
    batch = min(options.integer("batch", DEFAULT_BATCH, 1, MAX_BATCH), example_count)
    steps = options.integer("steps", _default_steps(schedule, example_count, batch), 1, MAX_STEPS)
    ordinary_limit = options.take("ordinary_limit")
    if ordinary_limit is not None:
        ordinary_limit = number("ordinary_limit", ordinary_limit, 0, 1e30)
    # Whoever sets the rate has taken over from the defaults, and gets every step of the run.
    limits_ordinary_loss = ordinary_limit is not None or not options.has("learning_rate")
    default_rate = schedule.learning_rates[method]
    if are_pairs:  # DPO never settles, so a longer run takes shorter steps to go no further
        default_rate *= min(schedule.min_steps / steps, 1)
    learning_rate = options.number("learning_rate", default_rate, 1e-12, 1e30)
    checked = TuneOptions(
        method=method,
        rank=rank,
        alpha=options.number("alpha", 2 * rank, 1e-6, 1e6),
        matrices=_read_matrices(options),
        steps=steps,
        batch=batch,
        learning_rate=learning_rate,
        final_learning_rate=options.number("final_learning_rate", learning_rate / 10, 0, 1e30),
        warmup=options.integer("warmup", min(steps // 10, DEFAULT_MAX_WARMUP), 0, MAX_STEPS),
        clip=options.number("clip", 1, 0, 1e30),
        seed=options.integer("seed", 0, 0, 2**53),
        held_out_every=options.integer("held_out_every", math.ceil(steps / 10), 1, MAX_STEPS),
        beta=options.number("beta", DEFAULT_BETA, 1e-6, 1e6),
        ordinary_limit=ordinary_limit,
        limits_ordinary_loss=limits_ordinary_loss,
        on_step=_read_callback(options, "on_step"),
        on_save=_read_callback(options, "on_save"),
        save_every=options.number("save_every", DEFAULT_SAVE_SECONDS, 0, 1e9),
        signal=_read_signal(options),
        resume=options.take("resume"),
    )
    options.finish()
    return checked


def _default_steps(schedule: _Schedule, example_count: int, batch: int) -> int:
    steps = math.ceil(schedule.epochs * example_count / batch)
    return min(max(steps, schedule.min_steps), DEFAULT_MAX_STEPS)


def _refuse_lora_options(options: OptionReader) -> None:
    for name in ("rank", "alpha", "matrices"):
        if options.has(name):
            raise OptionError(
                Option(name),
                " belongs to a LoRA. Give lora as ",
                Option("method"),
                ", or leave it out.",
            )


def _read_matrices(options: OptionReader) -> tuple[str, ...] | None:
    given = options.take("matrices")
    if given is None:
        return None
    names = tuple(listed("matrices", given, "a list of names", MAX_MATRIX_NAMES))
    if not names or not all(isinstance(name, str) for name in names):
        raise wrong("matrices", "a list of names", names)
    return names


def _read_callback(options: OptionReader, name: str) -> Callback | None:
    callback: Callback | None = options.take(name)
    if callback is not None and not callable(callback):
        raise wrong(name, "a function", callback)
    return callback


def _read_signal(options: OptionReader) -> StopSignal | None:
    signal = options.take("signal")
    if signal is None or isinstance(signal, StopSignal):
        return signal
    raise wrong("signal", "an asyncio.Event or a threading.Event", signal)
