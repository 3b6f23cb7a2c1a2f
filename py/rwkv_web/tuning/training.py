"""The training loop."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from inspect import isawaitable
from statistics import fmean
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import FileError, Message
from rwkv_web.loaded import LoadedModel
from rwkv_web.tuning import advice
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.job import TuningJob, prepare_job
from rwkv_web.tuning.options import Callback, StopSignal
from rwkv_web.tuning.passes import Passes, open_passes
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.reports import StopCause, TuneRun, TuneStep
from rwkv_web.tuning.result_file import write_result_file
from rwkv_web.tuning.saved_run import save_run

FLAT_GRADIENT = 1e-4  # a gradient's norm below this share of the loss can teach nothing
COMPARED_EXAMPLES = (
    32  # on which a doubtful result is compared with the start, if none are held out
)


class _StopRequestedError(Exception):
    """The caller's signal is set."""


class _NotFiniteError(Exception):
    """A loss, a gradient or a parameter is infinite or NaN."""


async def tune(model: LoadedModel, examples: object, options: Mapping[str, Any]) -> TuneRun:
    """Train a state or a LoRA for `model`, which stays as it is."""
    job = await prepare_job(model, examples, options)
    check_signal = partial(_check_signal, job.options.signal)
    async with open_passes(job.runner, job.method.plan, job.longest_input, check_signal) as passes:
        return await _Trainer(job, passes).run()


class _Trainer:
    """One run, from the job's progress to its end."""

    def __init__(self, job: TuningJob, passes: Passes) -> None:
        self._job = job
        self._options = job.options
        self._passes = passes
        self._progress = job.progress
        self._last_finite = job.progress  # the latest that is known to give a finite loss
        self._largest_gradient_norm = 0.0
        self._save_failure: str | None = None

    async def run(self) -> TuneRun:
        stopped: StopCause | None = None
        try:
            await self._train()
        except _StopRequestedError:
            stopped = "signal"
        except _NotFiniteError:
            stopped = "not-finite"
        return await self._finish(stopped)

    async def _train(self) -> None:
        options = self._options
        # At the start, and also when a resumed run was stopped in the middle of a measurement.
        await self._measure_if_due()
        first_step = self._progress.steps_done
        began = last_saved = time.monotonic()
        for step in range(first_step + 1, options.steps + 1):
            step_began = time.monotonic()
            batch = self._job.batch_at(step - 1)
            learning_rate = options.learning_rate_at(step - 1)
            loss, gradient_norm = await self._step(batch, learning_rate)
            step_seconds = time.monotonic() - step_began
            held_out_loss = await self._measure_if_due()

            if step < options.steps and time.monotonic() - last_saved >= options.save_every:
                await self._hand_over(save_run(self._progress, self._job.identity))
                last_saved = time.monotonic()
            mean_seconds = (time.monotonic() - began) / (step - first_step)
            report = TuneStep(
                step=step,
                steps=options.steps,
                loss=loss,
                held_out_loss=held_out_loss,
                learning_rate=learning_rate,
                gradient_norm=gradient_norm,
                tokens=sum(example.inputs for example in batch),
                seconds=step_seconds,
                seconds_left=mean_seconds * (options.steps - step),
            )
            await _call(options.on_step, report)

        if self._last_finite is not self._progress:  # nothing has tried the last update yet
            probe = self._job.data.training[:1]
            await self._mean_loss(self._progress.parameters, probe, first_chunk_only=True)

    async def _step(self, batch: Sequence[Example], learning_rate: float) -> tuple[float, float]:
        """One update. Returns the loss before it, and the gradient's norm before clipping."""
        method = self._job.method
        targets = sum(example.targets for example in batch)
        with np.errstate(all="ignore"):
            start = method.install(self._progress.parameters, self._passes.executor)
        total_loss, gradients = await self._passes.gradients(batch, start, method.trained)
        loss = _require_finite(total_loss / targets)
        self._last_finite = self._progress

        with np.errstate(all="ignore"):
            gradient = method.flat_gradient(gradients) / np.float32(targets)
            norm = _require_finite(math.sqrt(np.square(gradient).sum(dtype=np.float64)))
            if 0 < self._options.clip < norm:
                gradient *= self._options.clip / norm
            updated = self._progress.after_step(loss, gradient, learning_rate)
        _require_finite(float(np.abs(updated.parameters).max()))
        self._progress = updated
        self._largest_gradient_norm = max(self._largest_gradient_norm, norm)
        return loss, norm

    async def _measure_if_due(self) -> float | None:
        """The held-out loss, if this is a step after which it is measured and it has not been."""
        held_out = self._job.data.held_out
        step = self._progress.steps_done
        is_due = step % self._options.held_out_every == 0 or step == self._options.steps
        if not held_out or not is_due or self._progress.is_measured:
            return None
        loss = await self._mean_loss(self._progress.parameters, held_out)
        self._progress = self._progress.with_held_out_loss(loss)
        self._last_finite = self._progress
        return loss

    async def _mean_loss(
        self, parameters: Floats, examples: Sequence[Example], first_chunk_only: bool = False
    ) -> float:
        with np.errstate(all="ignore"):
            start = self._job.method.install(parameters, self._passes.executor)
        total = 0.0
        targets = 0
        for example in examples:
            async for scores in self._passes.scores(example, start):
                total += _require_finite(float(scores.losses.sum(dtype=np.float64)))
                targets += len(scores.losses)
                if first_chunk_only:
                    break
        return total / targets

    async def _hand_over(self, saved: bytes) -> None:
        """Give the progress to `on_save`. If it cannot be stored, the run is still worth having."""
        try:
            await _call(self._options.on_save, saved)
        except (OSError, FileError) as error:
            cause = error.message if isinstance(error, FileError) else str(error)
            self._save_failure = Message("The run's progress could not be saved. ", cause)

    async def _finish(self, stopped: StopCause | None) -> TuneRun:
        """The result is the best step that was measured or else the last, unless that is worse."""
        options = self._options
        progress = self._last_finite if stopped == "not-finite" else self._progress
        step = progress.best_step or progress.steps_done
        parameters = progress.best_parameters if progress.best_step else progress.parameters
        is_worse = await self._is_worse_than_start(progress)
        if is_worse:
            step = 0
            parameters = self._job.method.initial()

        saved = save_run(progress, self._job.identity)
        await self._hand_over(saved)
        warnings = list(self._job.data.warnings)
        if self._save_failure:
            warnings.append(self._save_failure)
        is_lora = options.method == "lora"
        alpha = options.alpha if is_lora else None
        tensors = self._job.method.tensors(parameters)
        return TuneRun(
            method=options.method,
            steps=options.steps,
            losses=list(self._progress.losses),
            held_out_losses=list(self._progress.held_out_losses),
            best_step=step,
            stopped=stopped,
            message=self._advise(stopped, step, is_worse),
            rank=options.rank if is_lora else None,
            alpha=alpha,
            cut=self._job.data.cut,
            warnings=warnings,
            tensors=tensors,
            file=await write_result_file(tensors, alpha, self._job.data.chat_format),
            saved=saved,
        )

    async def _is_worse_than_start(self, progress: TuneProgress) -> bool:
        if progress.best_step:
            held_out_losses = dict(progress.held_out_losses)
            return held_out_losses[progress.best_step] > held_out_losses[0]

        # Steps have different examples, so a rise in their losses is only a reason to measure.
        losses = self._progress.losses
        last_tenth = losses[-max(len(losses) // 10, 1) :]
        if not losses or fmean(last_tenth) <= losses[0]:
            return False
        training = self._job.data.training
        sample = (
            self._job.data.held_out or training[:: math.ceil(len(training) / COMPARED_EXAMPLES)]
        )
        try:
            before = await self._mean_loss(self._job.method.initial(), sample)
            return await self._mean_loss(progress.parameters, sample) > before
        except _NotFiniteError:
            return True
        except _StopRequestedError:  # the caller will not wait for the answer
            return False

    def _advise(self, stopped: StopCause | None, result_step: int, is_worse: bool) -> str | None:
        options = self._options
        losses = self._progress.losses
        if stopped == "not-finite":
            return advice.after_not_finite(options, len(losses), result_step)
        norm = self._largest_gradient_norm
        if options.method == "state" and norm > 0 and norm < FLAT_GRADIENT * losses[0]:
            return advice.after_flat_gradients()
        if is_worse:
            return advice.after_loss_rose(options, bool(self._job.data.held_out))
        return None


def _check_signal(signal: StopSignal | None) -> None:
    if signal is not None and signal.is_set():
        raise _StopRequestedError


async def _call(callback: Callback | None, argument: object) -> None:
    """Call a caller's function, which may be async, and give other tasks a turn."""
    result = callback(argument) if callback else None
    if isawaitable(result):
        await result
    else:
        await asyncio.sleep(0)


def _require_finite(value: float) -> float:
    if not math.isfinite(value):
        raise _NotFiniteError
    return value
