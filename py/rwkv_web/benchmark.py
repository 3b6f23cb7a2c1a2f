"""Measures a loaded model on the user's own device."""

import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from random import Random

import numpy as np

from rwkv_web.backends.base import Progress
from rwkv_web.backends.webgpu.backend import WebGpuBackend
from rwkv_web.backends.webgpu.device.base import Arena, Device, Span
from rwkv_web.backends.webgpu.profiling import Profile, profile_of
from rwkv_web.errors import Option, OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.runtime import Runner
from rwkv_web.text.sampling import Sampler, Sampling

LIMITS = {"prompt_tokens": 8192, "reply_tokens": 1024, "rounds": 20}
CLOCK_SECONDS = 1e-4  # the least that anything is taken to last: a browser's clock may not move
MIN_COPY_SECONDS = 0.05
MAX_COPIES = 1024
COPY_BYTES = 64 << 20  # more than most caches hold


@dataclass(frozen=True)
class Figure:
    """The median of the rounds, and their lowest and highest."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: list[float]) -> "Figure":
        return cls(statistics.median(samples), min(samples), max(samples))


@dataclass(frozen=True)
class Measurement:
    """The speed and memory of one model on this device."""

    model: str
    backend: str
    adapter: str
    software: bool  # a WebGPU adapter that is no GPU
    prompt_tokens: int
    reply_tokens: int
    decode_tokens_per_s: Figure
    prefill_tokens_per_s: Figure
    first_token_s: Figure
    load_s: float
    weight_bytes: int
    gpu_bytes: int | None  # every buffer on the device
    heap_bytes: int | None  # Pyodide's
    # Decoding reads every matrix but the embedding once a token. Zeros that it skips count as read.
    read_bytes_per_s: float
    copy_bytes_per_s: float  # read plus written, by a plain copy in the same memory
    profile: Profile | None  # on the webgpu back end, if it was asked for


async def measure(
    model: LoadedModel,
    prompt_tokens: int,
    reply_tokens: int,
    rounds: int,
    profile: bool,
    progress: Progress,
) -> Measurement:
    """Time `rounds` greedy replies. With `profile`, also time each GPU kernel."""
    if not isinstance(profile, bool):
        raise OptionError(Option("profile"), f" is true or false, not {profile!r:.40}.")
    _check_size("prompt_tokens", prompt_tokens)
    _check_size("reply_tokens", reply_tokens)
    _check_size("rounds", rounds)
    runner = model.runner
    prompt = [(1 + 7919 * n) % runner.spec.vocab for n in range(prompt_tokens)]  # scattered ids

    await _time_reply(runner, prompt[:32], 2)  # drivers finish compiling on first use
    prefill_seconds = []
    decode_seconds = []
    for done in range(rounds):
        progress("benchmark", done, rounds)
        prefill, decode = await _time_reply(runner, prompt, reply_tokens)
        prefill_seconds.append(prefill)
        decode_seconds.append(decode)
    progress("benchmark", rounds, rounds)

    backend = runner.backend
    device = None
    kernel_profile = None
    if isinstance(backend, WebGpuBackend):
        device = backend.device
        copy_rate = await _gpu_copy_rate(device)
        if profile:
            async with runner.paused():
                one_step = prompt[: backend.max_tokens]
                kernel_profile = await profile_of(backend.inference, one_step, copy_rate)
    else:
        copy_rate = await _cpu_copy_rate()

    _embedding, *multiplied = runner.weights.recipes(runner.model)
    bytes_per_token = sum(recipe.nbytes for recipe in multiplied)
    decode_rate = Figure.of([reply_tokens / seconds for seconds in decode_seconds])
    return Measurement(
        model=model.name,
        backend=backend.name,
        adapter=backend.adapter,
        software=device is not None and device.software,
        prompt_tokens=prompt_tokens,
        reply_tokens=reply_tokens,
        decode_tokens_per_s=decode_rate,
        prefill_tokens_per_s=Figure.of([prompt_tokens / seconds for seconds in prefill_seconds]),
        first_token_s=Figure.of(prefill_seconds),
        load_s=model.base.load_seconds,
        weight_bytes=backend.weight_bytes,
        gpu_bytes=device.counts["buffer_bytes"] if device else None,
        heap_bytes=heap_bytes(),
        read_bytes_per_s=bytes_per_token * decode_rate.median,
        copy_bytes_per_s=copy_rate,
        profile=kernel_profile,
    )


def _check_size(name: str, size: object) -> None:
    if type(size) is not int or not 1 <= size <= LIMITS[name]:
        raise OptionError(
            Option(name),
            f" is a whole number from 1 to {LIMITS[name]}, not {size!r:.40}.",
            reason="out-of-range",
            option=name,
            value=f"{size!r:.40}",
            minimum=1,
            maximum=LIMITS[name],
        )


def heap_bytes() -> int | None:
    """The size of Pyodide's heap, or None outside a browser."""
    if sys.platform != "emscripten":
        return None
    from rwkv_web.backends.cpu import browser

    return browser.heap_bytes()


async def _time_reply(runner: Runner, prompt: list[int], count: int) -> tuple[float, float]:
    """Seconds to the first token, and for `count` more, decoding greedily."""
    started = time.perf_counter()
    sampler = Sampler(Sampling(temperature=0), Random())
    async with (
        runner.sequence() as sequence,
        aclosing(sequence.generate(prompt, sampler, count + 1)) as tokens,
    ):
        await anext(tokens)
        first = time.perf_counter()
        for _ in range(count):
            await anext(tokens)
    ended = time.perf_counter()
    return max(first - started, CLOCK_SECONDS), max(ended - first, CLOCK_SECONDS)


async def _copy_rate(copy: Callable[[int], Awaitable[object]]) -> float:
    """Bytes read and written a second by `copy(n)`, which makes n copies.

    Their number doubles until the fixed cost of waiting for them no longer matters.
    """
    await copy(1)
    repeats, seconds = 1, 0.0
    while seconds < MIN_COPY_SECONDS and repeats < MAX_COPIES:
        repeats *= 2
        started = time.perf_counter()
        await copy(repeats)
        seconds = time.perf_counter() - started
    return 2 * COPY_BYTES * repeats / seconds


async def _cpu_copy_rate() -> float:
    if sys.platform == "emscripten":
        from rwkv_web.backends.cpu.browser import copier

        copy_once = copier(COPY_BYTES)
    else:
        target, source = np.ones((2, COPY_BYTES), np.uint8)
        copy_once = partial(np.copyto, target, source)

    async def copy(repeats: int) -> None:
        for _ in range(repeats):
            copy_once()

    return await _copy_rate(copy)


async def _gpu_copy_rate(device: Device) -> float:
    arena = Arena(device)
    try:
        there, back = (Span(arena.buffer(COPY_BYTES), 0, COPY_BYTES) for _ in range(2))

        async def copy(repeats: int) -> None:
            directions = cycle([(there, back), (back, there)])
            device.copy(list(islice(directions, repeats)))
            await device.run()

        return await _copy_rate(copy)
    finally:
        arena.free()
