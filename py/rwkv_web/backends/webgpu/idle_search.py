"""The rest of the search for shapes, which runs while the device is idle.

It works on buffers of its own and holds no lock, so a request never waits for a trial to end. What
it finds goes to the cache, for the next load. A loaded model keeps its shapes, and so its rounding.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

from rwkv_web.backends.base import Capacity
from rwkv_web.backends.webgpu import calibration
from rwkv_web.backends.webgpu.calibration import GAIN, MIN_PROMPT_TOKENS, tokens_to_time
from rwkv_web.backends.webgpu.compiler.allocation import largest_row_bytes
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.search_record import SearchRecord
from rwkv_web.backends.webgpu.shaders.shapes import STEP_TOKENS, Shapes
from rwkv_web.errors import DeviceError

# What a step of over STEP_TOKENS may take. A stop request is only seen between steps.
MAX_STEP_SECONDS = 0.5
MAX_STEP_MEMORY = 0.25  # for its values, as a share of the weights' bytes


class IdleSearch:
    """Tries the options that the load had no time for, each against the fastest so far.

    Both are timed afresh, since a card's clock rate and heat differ from one time to the next.
    """

    def __init__(self, loaded: GpuExecutor) -> None:
        """`loaded` is only looked at here. Its weights must outlive the search, or `stop` it."""
        self._device = loaded.device
        self._fused = loaded.fused
        self._weights = loaded.weights
        self._record = SearchRecord.blank(loaded.device, loaded.model.spec, loaded.weights)
        self._timed = {
            field: [work.source for work in calibration.works_to_time(loaded, field)]
            for field in self._record.options
        }
        self._token_bytes = _token_bytes(loaded)
        self._job = self.run

    def start(self) -> None:
        self._device.idle.add(self._job)

    def stop(self) -> None:
        self._device.idle.remove(self._job)

    async def run(self) -> None:
        """Go on from where the cache says. It may be cancelled at any point."""
        record = self._record
        if not await record.read():  # storage is refused, so no later load could gain
            return
        while field := self._next_field():
            option = record.tried[field] + 1
            had_timestamps = self._device.has_timestamps
            try:
                wins = await self._wins(field, option)
            except DeviceError:
                # The device was lost or is full. The next load goes on, without this option.
                record.note(field, option, leads=False)
                await record.write()
                return
            if self._device.has_timestamps == had_timestamps:  # or two clocks were compared
                record.note(field, option, leads=wins)
                await record.write()
            await self._device.idle.pause()

    def _next_field(self) -> str | None:
        """The fields take turns. The step's length is last, since it depends on the tiles."""
        fields = [field for field in self._record.unfinished if self._timed[field]]
        if fields == ["step"]:
            return "step"
        others = (field for field in fields if field != "step")
        return min(others, key=self._record.tried.__getitem__, default=None)

    async def _wins(self, field: str, option: int) -> bool:
        leader = self._record.shapes
        change: dict[str, Any] = {field: self._record.options[field][option]}
        challenger = replace(leader, **change)
        if field == "step":
            return await self._longer_step_wins(leader, challenger.step.tokens)

        with self._executor(field, leader, STEP_TOKENS) as executor:
            works = executor.works

            async def seconds(shapes: Shapes, tokens: int, to_beat: float = 0.0) -> float:
                return await calibration.run_trial(executor, works, shapes, field, tokens, to_beat)

            # These two compile the shaders, wake the card and let the device learn its pace.
            few_tokens = min(MIN_PROMPT_TOKENS, tokens_to_time(executor, works, field))
            if await seconds(challenger, few_tokens) == inf:
                return False
            await seconds(leader, few_tokens)

            tokens = tokens_to_time(executor, works, field)
            to_beat = GAIN * await seconds(leader, tokens)
            return await seconds(challenger, tokens, to_beat) < to_beat

    async def _longer_step_wins(self, shapes: Shapes, tokens: int) -> bool:
        """Whether steps of so many tokens fit, are short enough, and take less time a token."""
        fits_memory = tokens * self._token_bytes <= MAX_STEP_MEMORY * self._weights.nbytes
        largest_buffer = tokens * largest_row_bytes(self._fused, with_head=False)
        if not fits_memory or largest_buffer > self._device.binding_limit:
            return False

        with self._executor("step", shapes, tokens) as executor:
            works = executor.works

            async def seconds_per_token(count: int) -> float:
                seconds = await calibration.run_trial(executor, works, shapes, "step", count, 0.0)
                return seconds / count

            share_of_model = calibration.multiplications_of(works) / executor.model.multiplications
            slowest = MAX_STEP_SECONDS * share_of_model / tokens
            # A slow device is spared the long trials. Short steps take longer a token.
            if await seconds_per_token(MIN_PROMPT_TOKENS) > slowest * tokens / MIN_PROMPT_TOKENS:
                return False
            to_beat = GAIN * await seconds_per_token(shapes.step.tokens)
            return await seconds_per_token(tokens) < min(to_beat, slowest)

    @contextmanager
    def _executor(self, field: str, shapes: Shapes, tokens: int) -> Iterator[GpuExecutor]:
        """An executor of just the works that a field is timed on, for one trial."""
        fitting = self._device.binding_limit // largest_row_bytes(self._fused, with_head=False)
        executor = GpuExecutor(
            self._device,
            self._fused,
            self._weights,
            shapes,
            Capacity(min(tokens, fitting), outputs=1),
            sizes=["one"],
            only=self._timed[field],
        )
        try:
            yield executor
        finally:
            executor.free()


def _token_bytes(executor: GpuExecutor) -> int:
    """The memory that each token of a step takes."""
    strides = {
        location.buffer: location.stride
        for value, location in executor.resources.values.items()
        if value not in executor.model.head_values
    }
    return 4 * sum(strides.values())
