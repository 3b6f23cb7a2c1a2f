"""The training loop, and a measured estimate of what it will take."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from hashlib import sha256
from inspect import isawaitable
from typing import Any, Literal

import numpy as np

from rwkv_web.runtime import Runner, State
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.lessons import Lesson
from rwkv_web.tuning.methods import method_of
from rwkv_web.tuning.options import read_options
from rwkv_web.tuning.passes import Passes
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.reports import TuneEstimate, TuneRun, TuneStep

FLAT_GRADIENT = 1e-4  # as a share of the loss
TIMED_SECONDS = 1.0  # an estimate starts no further example after this
HOST_COPIES = 12  # of the parameters: two values of progress, a gradient and the bytes of a save


class StopRequestedError(Exception):
    pass


class NotFiniteError(Exception):
    pass


def check_tunable(runner: Runner, given: Mapping[str, Any]) -> None:
    """What can be refused before the examples are read."""
    runner.check_alive()
    method_of(runner, read_options(given, 1))


class Training:
    """One run. Making it touches no back end."""

    def __init__(
        self,
        runner: Runner,
        start: State,
        fingerprint: str,
        lesson: Lesson,
        given: Mapping[str, Any],
    ) -> None:
        self._runner, self._examples, self._held_out = runner, lesson.examples, lesson.held_out
        self._lesson, self._options = lesson, read_options(given, len(lesson.examples))
        self._method = method_of(runner, self._options, start)
        identity = self._identity(fingerprint)
        if (resume := self._options.resume) is None:
            self._progress = TuneProgress.start(identity, self._method.initial())
        else:
            self._progress = TuneProgress.from_bytes(resume, identity, self._method.size)
        self._good = self._progress  # the latest that is known to give a finite loss
        self._steepest = 0.0  # of the gradients' norms
        self._passes = Passes(runner, self._method.plan)

    async def run(self) -> TuneRun:
        stopped: Literal["signal", "not-finite"] | None = None
        async with self._opened():
            self._passes.check = self._check_signal
            try:
                await self._train()
            except StopRequestedError:
                stopped = "signal"
            except NotFiniteError:
                stopped = "not-finite"
        run = self._result(stopped)
        await _tell(self._options.on_save, run.saved)
        return run

    async def _train(self) -> None:
        options, first = self._options, self._progress.done
        if self._held_out and not self._progress.held_out_losses:
            await self._measure()
        began = saved = time.monotonic()
        while (done := self._progress.done) < options.steps:
            started, rate = time.monotonic(), options.rate(done)
            batch = [self._examples[n] for n in options.picks(done, len(self._examples))]
            loss, norm = await self._step(batch, rate)
            done, seconds, held_out_loss = done + 1, time.monotonic() - started, None
            if self._held_out and (done % options.held_out_every == 0 or done == options.steps):
                held_out_loss = await self._measure()
            if time.monotonic() - saved >= options.save_every and done < options.steps:
                await _tell(self._options.on_save, self._progress.to_bytes())
                saved = time.monotonic()
            left = (time.monotonic() - began) / (done - first) * (options.steps - done)
            figures = loss, held_out_loss, rate, norm, _inputs(batch), seconds, left
            await _tell(options.on_step, TuneStep(done, options.steps, *figures))
        if self._good is not self._progress:  # nothing has tried the last update
            await self._loss(self._examples[:1], self._passes.machine.tokens)

    async def _step(self, batch: Sequence[Example], rate: float) -> tuple[float, float]:
        method, targets = self._method, sum(example.targets for example in batch)
        with np.errstate(all="ignore"):
            start = method.install(self._progress.parameters, self._passes.machine)
        total, gradients = await self._passes.gradients(batch, start, method.trained)
        loss, self._good = _finite(total / targets), self._progress
        with np.errstate(all="ignore"):
            gradient = method.flat_gradient(gradients) / np.float32(targets)
            norm = _finite(math.sqrt(np.square(gradient).sum(dtype=np.float64)))
            if 0 < self._options.clip < norm:
                gradient *= self._options.clip / norm
            stepped = self._progress.stepped(loss, gradient, rate)
        _finite(float(np.abs(stepped.parameters).max()))
        self._progress, self._steepest = stepped, max(self._steepest, norm)
        return loss, norm

    async def _measure(self) -> float:
        loss = await self._loss(self._held_out)
        self._progress = self._good = self._progress.measured(loss)
        return loss

    async def _loss(self, examples: Sequence[Example], most_targets: float = math.inf) -> float:
        start = self._method.install(self._progress.parameters, self._passes.machine)
        total, targets = 0.0, 0
        for example in examples:
            async for scores in self._passes.scores(example, start):
                total += _finite(float(scores.losses.sum(dtype=np.float64)))
                if (targets := targets + len(scores.losses)) >= most_targets:
                    break
        return total / targets

    def _result(self, stopped: Literal["signal", "not-finite"] | None) -> TuneRun:
        options, last = self._options, self._progress
        kept = self._good if stopped == "not-finite" else last
        lora = options.method == "lora"
        return TuneRun(
            method=options.method,
            steps=options.steps,
            losses=list(last.losses),
            held_out_losses=list(last.held_out_losses),
            best_step=kept.best_step or kept.done,
            stopped=stopped,
            message=self._advice(kept) if stopped == "not-finite" else self._doubt(kept),
            rank=options.rank if lora else None,
            alpha=options.alpha if lora else None,
            tensors=self._method.tensors(kept.best if kept.best_step else kept.parameters),
            saved=kept.to_bytes(),
            cut=self._lesson.cut,
            warnings=self._lesson.warnings,
        )

    def _advice(self, kept: TuneProgress) -> str:
        if not self._progress.done:
            return (
                "The loss or its gradient is not finite in the first step, so nothing was learnt. "
                "Give a lower `learning_rate`, and check that the model answers as it is."
            )
        clip = "" if self._options.clip else ", and 1 as `clip`"
        return (
            f"The loss stopped being finite after step {self._progress.done}, so the result is "
            f"that of step {kept.best_step or kept.done}. Give a lower `learning_rate`, such as "
            f"{self._options.learning_rate / 10:g}{clip}."
        )

    def _doubt(self, kept: TuneProgress) -> str | None:
        losses = dict(kept.held_out_losses)
        if self._options.method == "state" and 0 < self._steepest < FLAT_GRADIENT * kept.losses[0]:
            return "This model's state has next to no effect on the loss. Give lora as `method`."
        if not kept.best_step or losses[kept.best_step] <= losses[0]:
            return None
        return (
            "The held-out loss only rose, so the model was better without this. Give more "
            f"examples, or a lower `learning_rate`, such as {self._options.learning_rate / 10:g}."
        )

    async def estimate(self) -> TuneEstimate:
        """Times real passes over the ends of a few examples, and the optimiser."""
        options, method, examples = self._options, self._method, self._examples
        async with self._opened() as passes:
            start = method.install(self._progress.parameters, passes.machine)
            size, seconds, work = passes.machine.tokens, 0.0, 0.0
            await passes.gradients([_ending(examples[0], 1)], start, method.trained)  # warms up
            for n in options.picks(0, len(examples)):
                part, started = _ending(examples[n], size), time.perf_counter()
                _, gradients = await passes.gradients([part], start, method.trained)
                seconds, work = seconds + time.perf_counter() - started, work + self._work(part)
                if seconds > TIMED_SECONDS:
                    break
            started = time.perf_counter()
            with np.errstate(all="ignore"):
                self._progress.stepped(0, method.flat_gradient(gradients), 0)
            share = options.batch / len(examples)
            step_seconds = time.perf_counter() - started
            step_seconds += seconds / work * share * sum(map(self._work, examples))
            measuring = seconds / work * sum(self._work(each, False) for each in self._held_out)
            states = max(len(passes.chunks(each)) for each in examples)
            extra = passes.machine.nbytes + states * self._runner.initial_state.nbytes
        extra += HOST_COPIES * 4 * method.size
        left = max(options.steps - self._progress.done, 0)
        return TuneEstimate(
            steps=options.steps,
            batch=options.batch,
            examples=len(examples),
            held_out=len(self._held_out),
            tokens=round(options.steps * share * _inputs(examples)),
            parameters=method.size,
            memory_bytes=self._runner.backend.weight_bytes + extra,
            extra_bytes=extra,
            step_seconds=step_seconds,
            seconds=left * step_seconds + (-(-left // options.held_out_every) + 1) * measuring,
            warnings=self._lesson.warnings,
        )

    def _work(self, example: Example, back: bool = True) -> float:
        """In multiplications."""
        model, again = self._runner.model, max(example.inputs - self._passes.machine.tokens, 0)
        once = model.multiplications * example.inputs
        once += model.logits.stage.multiplications * example.targets
        return 2 * once + model.multiplications * again if back else once

    def _opened(self) -> AbstractAsyncContextManager[Passes]:
        return self._passes.opened(max(each.inputs for each in (*self._examples, *self._held_out)))

    def _check_signal(self) -> None:
        if (signal := self._options.signal) and signal.is_set():
            raise StopRequestedError

    def _identity(self, fingerprint: str) -> str:
        options = self._options
        trained = [each.name for each in self._method.trained]
        fixed = trained, options.rank, options.alpha, options.batch, options.seed
        digest = sha256(repr((fingerprint, fixed, len(self._examples))).encode())
        for each in (*self._examples, *self._held_out):
            digest.update(
                b"%d %b%b" % (len(each.tokens), each.tokens.tobytes(), each.scored.tobytes())
            )
        return digest.hexdigest()


async def _tell(callback: Callable[[Any], object] | None, argument: object) -> None:
    result = callback(argument) if callback else None
    await (result if isawaitable(result) else asyncio.sleep(0))


def _ending(example: Example, inputs: int) -> Example:
    part = slice(max(example.inputs - inputs, 0), example.inputs + 1)
    return Example(example.tokens[part], example.scored[part])


def _inputs(examples: Sequence[Example]) -> int:
    return sum(example.inputs for example in examples)


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise NotFiniteError
    return value
