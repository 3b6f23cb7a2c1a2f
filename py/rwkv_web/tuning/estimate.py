"""The time and memory that a tuning run would take, from a few timed passes."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from rwkv_web.loaded import LoadedModel
from rwkv_web.models.model import Model
from rwkv_web.tuning.example import Example, Pair, Sample
from rwkv_web.tuning.job import TuningJob, prepare_job
from rwkv_web.tuning.ordinary import MAX_REPLY_TOKENS, watched_pairs
from rwkv_web.tuning.passes import Passes, open_passes
from rwkv_web.tuning.reports import TuneEstimate

TIMED_SECONDS = 1.0  # no further example is timed after this
# The host's bytes for a parameter: f32 copies in two values of progress, a gradient and a save.
HOST_BYTES_PER_PARAMETER = 12 * 4


async def estimate_tuning(
    model: LoadedModel, examples: object, options: Mapping[str, Any]
) -> TuneEstimate:
    """Takes what `tune` takes, and changes nothing."""
    job = await prepare_job(model, examples, options)
    training = job.data.training
    async with open_passes(job.runner, job.method.plan, job.longest_input) as passes:
        seconds_per_multiplication, optimiser_seconds = await _time_passes(job, passes)
        chunk_tokens = passes.executor.tokens
        stored_states = max(
            len(passes.chunks(side.inputs)) for each in training for side in each.sides
        )
        extra_bytes = passes.executor.nbytes + stored_states * job.runner.initial_state.nbytes
    extra_bytes += HOST_BYTES_PER_PARAMETER * job.method.size

    traced = job.runner.model
    epochs_per_step = job.options.batch / len(training)
    epoch_cost = sum(_training_cost(traced, example, chunk_tokens) for example in training)
    step_seconds = epochs_per_step * epoch_cost * seconds_per_multiplication + optimiser_seconds
    held_out_cost = sum(_forward_cost(traced, example) for example in job.data.held_out)
    held_out_cost += sum(_forward_cost(traced, example) for example in _ordinary_examples(job))
    steps_left = max(job.options.steps - job.progress.steps_done, 0)
    measurements = math.ceil(steps_left / job.options.held_out_every) + 1
    measuring_seconds = measurements * held_out_cost * seconds_per_multiplication
    if job.data.has_pairs:  # the reference reads each pair that comes up, once
        reference_cost = sum(_forward_cost(traced, pair) for pair in training)
        share_read = min(steps_left * epochs_per_step, 1)
        measuring_seconds += share_read * reference_cost * seconds_per_multiplication
    epoch_tokens = sum(example.inputs for example in training)
    return TuneEstimate(
        steps=job.options.steps,
        batch=job.options.batch,
        examples=len(training),
        held_out=len(job.data.held_out),
        tokens=round(job.options.steps * epochs_per_step * epoch_tokens),
        parameters=job.method.size,
        memory_bytes=job.runner.backend.weight_bytes + extra_bytes,
        extra_bytes=extra_bytes,
        step_seconds=step_seconds,
        seconds=steps_left * step_seconds + measuring_seconds,
        warnings=job.data.warnings,
    )


async def _time_passes(job: TuningJob, passes: Passes) -> tuple[float, float]:
    """The seconds for a multiplication, timed on the ends of a few examples, and for Adam."""
    method = job.method
    chunk_tokens = passes.executor.tokens
    start = method.install(job.progress.parameters, passes.executor)
    warm_up = _last_tokens(job.data.training[0].sides[0], 1)
    _, gradients = await passes.gradients([warm_up], start, method.trained)

    seconds = 0.0
    cost = 0
    for example in job.batch_at(0):
        last_chunk = _last_tokens(example.sides[0], chunk_tokens)
        began = time.perf_counter()
        await passes.gradients([last_chunk], start, method.trained)
        seconds += time.perf_counter() - began
        cost += _training_cost(job.runner.model, last_chunk, chunk_tokens)
        if seconds > TIMED_SECONDS:
            break

    began = time.perf_counter()
    with np.errstate(all="ignore"):
        job.progress.after_step(0, method.flat_gradient(gradients), learning_rate=0)
    return seconds / cost, time.perf_counter() - began


def _ordinary_examples(job: TuningJob) -> list[Example]:
    """Those that each measurement reads, with stand-ins for replies that are yet to be written."""
    if job.given_ordinary or not job.data.has_pairs:
        return job.given_ordinary
    prompts = job.own_replies.prompts if job.own_replies else []
    own = [Example.after(prompt, [0] * MAX_REPLY_TOKENS) for prompt in prompts]
    return own + [side for pair in watched_pairs(job.data.training_pairs) for side in pair.sides]


def _forward_cost(model: Model, example: Sample) -> int:
    """The multiplications that score an example."""
    head = model.logits.stage.multiplications
    return model.multiplications * example.inputs + head * example.targets


def _training_cost(model: Model, example: Sample, chunk_tokens: int) -> int:
    """A forward pass, a backward pass of the same cost, and all but the last chunk read again."""
    if isinstance(example, Pair):
        branches = sum(_training_cost(model, branch, chunk_tokens) for branch in example.branches)
        return branches + 3 * model.multiplications * example.shared_inputs  # all is read again
    read_again = max(example.inputs - chunk_tokens, 0)
    return 2 * _forward_cost(model, example) + model.multiplications * read_again


def _last_tokens(example: Example, inputs: int) -> Example:
    """The end of an example, for which the model reads at most `inputs` tokens."""
    return example.slice(max(example.inputs - inputs, 0), example.inputs + 1)
