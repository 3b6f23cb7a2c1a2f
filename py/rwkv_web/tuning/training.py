"""The training loop."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from statistics import fmean
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import FileError, Message
from rwkv_web.loaded import LoadedModel
from rwkv_web.tuning.example import Sample
from rwkv_web.tuning.job import TuningJob, prepare_job
from rwkv_web.tuning.objectives import CrossEntropy, Dpo, NotFiniteError, Objective, require_finite
from rwkv_web.tuning.options import Callback, StopSignal
from rwkv_web.tuning.ordinary import measure_ordinary_replies
from rwkv_web.tuning.outcome import find_problem, find_remarks, report_preference
from rwkv_web.tuning.passes import Passes, open_passes
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.reports import Measurement, StopCause, TuneRun, TuneStep
from rwkv_web.tuning.result_file import write_result_file
from rwkv_web.tuning.saved_run import save_run

FLAT_GRADIENT = 1e-4  # a gradient's norm below this share of the loss can teach nothing
# On this many a doubtful result is compared with the start, if too few are held out.
COMPARED_EXAMPLES = 32


class _StopRequestedError(Exception):
    """The caller's signal is set."""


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
        self._cross_entropy = CrossEntropy(job.method, passes)
        self._objective: Objective[Any] = self._cross_entropy
        if job.data.has_pairs:
            self._objective = Dpo(job.method, passes, job.options.beta)
        self._progress = job.progress
        self._last_finite = job.progress  # the latest that is known to give a finite loss
        self._save_failure: str | None = None

    async def run(self) -> TuneRun:
        stopped: StopCause | None = None
        try:
            await self._train()
        except _StopRequestedError:
            stopped = "signal"
        except NotFiniteError:
            stopped = "not-finite"
        return await self._finish(stopped)

    async def _train(self) -> None:
        options = self._options
        await self._measure_start()
        await self._measure_if_due()  # a resumed run may have been stopped in a measurement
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
            best_step = self._job.selection.result_step(self._progress)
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
                preference=report_preference(self._job, self._progress, best_step),
            )
            await _call(options.on_step, report)

        if self._last_finite is not self._progress:  # nothing has tried the last update yet
            probe = self._job.data.training[0].sides[0]
            await self._cross_entropy.check_finite(self._progress.parameters, probe)

    async def _step(self, batch: Sequence[Sample], learning_rate: float) -> tuple[float, float]:
        """One update. Returns the loss before it, and the gradient's norm before clipping."""
        loss, gradient = await self._objective.gradient(self._progress.parameters, batch)
        self._last_finite = self._progress

        with np.errstate(all="ignore"):
            norm = require_finite(math.sqrt(np.square(gradient).sum(dtype=np.float64)))
            if 0 < self._options.clip < norm:
                gradient *= self._options.clip / norm
            updated = self._progress.after_step(loss, gradient, learning_rate)
        require_finite(float(np.abs(updated.parameters).max()))
        if norm >= FLAT_GRADIENT * updated.losses[0]:
            updated = replace(updated, is_flat=False)
        self._progress = updated
        return loss, norm

    async def _measure_start(self) -> None:
        """Measure the model as it was, unless a saved run has done so."""
        job = self._job
        if self._progress.measurements:
            return
        if job.own_replies:
            check_signal = partial(_check_signal, self._options.signal)
            replies = await job.own_replies.write(job.data.training_pairs, check_signal)
            self._progress = replace(self._progress, own_replies=tuple(replies))
        await self._measure(0, job.method.initial())

    async def _measure_if_due(self) -> float | None:
        """The held-out loss, if this is a step after which it is measured and it has not been."""
        step = self._progress.steps_done
        is_due = step % self._options.held_out_every == 0 or step == self._options.steps
        if not is_due or self._progress.measurement_at(step):
            return None
        return await self._measure(step, self._progress.parameters)

    async def _measure(self, step: int, parameters: Floats) -> float | None:
        """Add a measurement to the progress, if there is anything to measure on."""
        data = self._job.data
        if not data.held_out and not data.has_pairs:
            return None
        held_out_loss = shares = ordinary_loss = own_reply_loss = None
        if data.held_out:
            held_out_loss, shares = await self._objective.measure(parameters, data.held_out)
        if data.has_pairs:
            ordinary_loss, own_reply_loss = await self._ordinary_losses(parameters)
        measured = Measurement(step, held_out_loss, shares, ordinary_loss, own_reply_loss)
        is_best = self._job.selection.is_new_best(measured, self._progress)
        self._progress = self._progress.with_measurement(measured, is_best)
        self._last_finite = self._progress
        return held_out_loss

    async def _ordinary_losses(self, parameters: Floats) -> tuple[float, float | None]:
        job = self._job
        if job.given_ordinary:
            loss, _ = await self._cross_entropy.measure(parameters, job.given_ordinary)
            return loss, None
        return await measure_ordinary_replies(
            self._cross_entropy, parameters, self._progress.own_replies, job.data.training_pairs
        )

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
        step = self._job.selection.result_step(progress)
        is_worse = step > 0 and await self._is_worse_than_start(progress, step)
        if is_worse:
            step = 0
        parameters = progress.parameters_at(step) if step else self._job.method.initial()
        problem = find_problem(self._job, self._progress, stopped, step, is_worse)
        remarks = find_remarks(self._job, self._progress, step)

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
            held_out_losses=self._progress.held_out_losses,
            best_step=step,
            stopped=stopped,
            message=problem.message if problem else None,
            advice=[problem, *remarks] if problem else remarks,
            preference=report_preference(self._job, self._progress, step),
            rank=options.rank if is_lora else None,
            alpha=alpha,
            cut=self._job.data.cut,
            warnings=warnings,
            tensors=tensors,
            file=await write_result_file(tensors, alpha, self._job.data.chat_format),
            saved=saved,
        )

    async def _is_worse_than_start(self, progress: TuneProgress, step: int) -> bool:
        by_held_out = self._job.selection.by_held_out
        held_out_losses = dict(progress.held_out_losses)
        if by_held_out and step in held_out_losses:
            return held_out_losses[step] > held_out_losses[0]

        # Steps have different examples, so a rise in their losses is only a reason to measure.
        losses = self._progress.losses
        last_tenth = losses[-max(len(losses) // 10, 1) :]
        if fmean(last_tenth) <= losses[0]:
            return False
        training = self._job.data.training
        sample = training[:: math.ceil(len(training) / COMPARED_EXAMPLES)]
        if by_held_out:
            sample = self._job.data.held_out
        try:
            before, _ = await self._objective.measure(self._job.method.initial(), sample)
            after, _ = await self._objective.measure(progress.parameters_at(step), sample)
            return after > before
        except NotFiniteError:
            return True
        except _StopRequestedError:  # the caller will not wait for the answer
            return False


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
