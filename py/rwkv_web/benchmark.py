"""Measures a loaded model on the user's own device."""

import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np

from rwkv_web.backends.base import Progress
from rwkv_web.backends.webgpu.backend import WebGpuBackend
from rwkv_web.backends.webgpu.device import Arena, Device, Span
from rwkv_web.backends.webgpu.profiling import Profile, profile_of
from rwkv_web.errors import OptionError
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import Runner
from rwkv_web.text.sampling import Sampler, Sampling

LIMITS = {"prompt_tokens": 8192, "reply_tokens": 1024, "rounds": 20}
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
    runner: Runner, weights: Weights, load_s: float, progress: Progress, profile: bool, **sizes: int
) -> Measurement:
    if not isinstance(profile, bool):
        raise OptionError(f"`profile` is true or false, not {profile!r:.40}.")
    for name, size in sizes.items():
        if type(size) is not int or not 1 <= size <= LIMITS[name]:
            raise OptionError(
                f"`{name}` is a whole number from 1 to {LIMITS[name]}, not {size!r:.40}."
            )
    prompt_tokens, reply_tokens, rounds = (sizes[name] for name in LIMITS)
    prompt = [(1 + 7919 * n) % runner.spec.vocab for n in range(prompt_tokens)]

    timed = []
    await _time_reply(runner, prompt[:32], 2)  # drivers finish compiling on first use
    for done in range(rounds):
        progress("benchmark", done, rounds)
        timed.append(await _time_reply(runner, prompt, reply_tokens))
    progress("benchmark", rounds, rounds)

    backend = runner.backend
    device, kernels = backend.device if isinstance(backend, WebGpuBackend) else None, None
    copy_rate = await (_gpu_copy_rate(device) if device else _cpu_copy_rate())
    if profile and isinstance(backend, WebGpuBackend):
        async with runner.paused():
            kernels = await profile_of(backend.program, prompt[: backend.max_tokens], copy_rate)
    read = sum(recipe.nbytes for recipe in weights.recipes(runner.model)[1:])
    decode = Figure.of([reply_tokens / rest for _, rest in timed])
    return Measurement(
        model=weights.checkpoint.name,
        backend=backend.name,
        adapter=backend.adapter,
        software=bool(device and device.software),
        prompt_tokens=prompt_tokens,
        reply_tokens=reply_tokens,
        decode_tokens_per_s=decode,
        prefill_tokens_per_s=Figure.of([prompt_tokens / first for first, _ in timed]),
        first_token_s=Figure.of([first for first, _ in timed]),
        load_s=load_s,
        weight_bytes=backend.weight_bytes,
        gpu_bytes=device.counts["buffer_bytes"] if device else None,
        heap_bytes=heap_bytes(),
        read_bytes_per_s=read * decode.median,
        copy_bytes_per_s=copy_rate,
        profile=kernels,
    )


def heap_bytes() -> int | None:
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
    tick = 1e-4  # a browser's clock may not have moved
    return max(first - started, tick), max(time.perf_counter() - first, tick)


async def _copy_rate(copy: Callable[[int], Awaitable[object]]) -> float:
    """`copy(n)` makes n copies. They are repeated until the wait for them no longer matters."""
    await copy(1)
    repeats, seconds = 1, 0.0
    while seconds < 0.05 and repeats < 1024:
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
        copy_once = partial(np.copyto, *np.ones((2, COPY_BYTES), np.uint8))

    async def copy(repeats: int) -> None:
        for _ in range(repeats):
            copy_once()

    return await _copy_rate(copy)


async def _gpu_copy_rate(device: Device) -> float:
    arena = Arena(device)
    try:
        there, back = (Span(arena.buffer(COPY_BYTES), 0, COPY_BYTES) for _ in range(2))

        async def copy(repeats: int) -> None:
            device.copy(([(there, back), (back, there)] * repeats)[:repeats])
            await device.run()

        return await _copy_rate(copy)
    finally:
        arena.free()
