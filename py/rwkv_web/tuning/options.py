"""The options of a run, checked, with the defaults that follow from its examples."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rwkv_web.errors import OptionError
from rwkv_web.serving.options import OptionReader, listed, wrong

RATES = {"state": 1.0, "lora": 1e-3}  # the default of each method; the first is RWKV-PEFT's
MAX_STEPS, MAX_BATCH, MAX_RANK = 1_000_000, 4096, 256
SAVE_SECONDS = 30
BATCH, EPOCHS, STEPS = 4, 3, (100, 2000)  # the default steps make these epochs, within these bounds


@dataclass(frozen=True)
class TuneOptions:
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
    on_step: Callable[[Any], object] | None
    on_save: Callable[[Any], object] | None
    save_every: float  # seconds
    signal: Any  # an Event
    resume: object

    def rate(self, done: int) -> float:
        """A linear warm-up, and then half a cosine."""
        if done < self.warmup:
            return self.learning_rate * (done + 1) / self.warmup
        left = (
            1 + math.cos(math.pi * (done - self.warmup) / max(self.steps - self.warmup - 1, 1))
        ) / 2
        return self.final_learning_rate + left * (self.learning_rate - self.final_learning_rate)

    def picks(self, done: int, examples: int) -> list[int]:
        """A step's examples, which follow from the seed and the step alone."""
        places = (divmod(done * self.batch + n, examples) for n in range(self.batch))
        return [shuffled(examples, f"{self.seed} {epoch}")[n] for epoch, n in places]


def read_options(given: Mapping[str, object], examples: int) -> TuneOptions:
    read = OptionReader(given)
    method = read.choice("method", "state", RATES)
    if method != "lora" and (unused := [*filter(read.has, ("rank", "alpha", "matrices"))]):
        raise OptionError(
            f"`{unused[0]}` belongs to a LoRA. Give lora as `method`, or leave it out."
        )
    rank = read.integer("rank", 8, 1, MAX_RANK)
    if (matrices := read.take("matrices")) is not None:
        matrices = tuple(listed("matrices", matrices, "a list of names", 16))
        if not matrices or not all(isinstance(name, str) for name in matrices):
            raise wrong("matrices", "a list of names", matrices)
    batch = min(read.integer("batch", BATCH, 1, MAX_BATCH), examples)
    enough = min(max(-(-EPOCHS * examples // batch), STEPS[0]), STEPS[1])
    steps = read.integer("steps", enough, 1, MAX_STEPS)
    rate = read.number("learning_rate", RATES[method], 1e-12, 1e30)
    options = TuneOptions(
        method=method,
        rank=rank,
        alpha=read.number("alpha", 2 * rank, 1e-6, 1e6),
        matrices=matrices,
        steps=steps,
        batch=batch,
        learning_rate=rate,
        final_learning_rate=read.number("final_learning_rate", rate / 10, 0, 1e30),
        warmup=read.integer("warmup", min(steps // 10, 10), 0, MAX_STEPS),
        clip=read.number("clip", 1, 0, 1e30),
        seed=read.integer("seed", 0, 0, 2**53),
        held_out_every=read.integer("held_out_every", -(-steps // 10), 1, MAX_STEPS),
        on_step=_callback(read, "on_step"),
        on_save=_callback(read, "on_save"),
        save_every=read.number("save_every", SAVE_SECONDS, 0, 1e9),
        signal=read.take("signal"),
        resume=read.take("resume"),
    )
    read.finish()
    if not (options.signal is None or callable(getattr(options.signal, "is_set", None))):
        raise wrong("signal", "an asyncio.Event or a threading.Event", options.signal)
    return options


def _callback(read: OptionReader, name: str) -> Any:
    if (function := read.take(name)) is None or callable(function):
        return function
    raise wrong(name, "a function", function)


@lru_cache(maxsize=2)
def shuffled(count: int, seed: str) -> list[int]:
    return random.Random(seed).sample(range(count), count)
