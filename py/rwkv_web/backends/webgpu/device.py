"""A WebGPU device as a handful of verbs. `browser` and `native` supply them."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes
from rwkv_web.backends.webgpu.layout import level_pairs
from rwkv_web.backends.webgpu.pacing import Pace
from rwkv_web.backends.webgpu.shaders import Shader
from rwkv_web.errors import DeviceLostError, OutOfMemoryError

# GPUBufferUsage
MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE, QUERY_RESOLVE = 1, 4, 8, 64, 128, 512

FEATURES = ("shader-f16", "subgroups", "timestamp-query")  # taken where they are offered
MAX_PASSES = 32  # timed in one submit: Safari is unstable with many


@dataclass(frozen=True, eq=False)
class Buffer:
    handle: Any
    size: int


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Command(NamedTuple):
    """One dispatch, as the platform takes it."""

    pipeline: Any
    group: Any
    x: int
    y: int
    cost: int = 0  # in multiplications


class Span(NamedTuple):
    buffer: Buffer
    offset: int
    size: int


class Recording(ABC):
    """Dispatches and a read-back that can run again and again, up to `most_repeats` a submit."""

    def __init__(
        self, device: "Device", commands: Sequence[Command], reads: Sequence[Span], repeats: int
    ) -> None:
        self._counts, self._dispatches = device.counts, len(commands)
        self._pace, self._cost = device.pace, sum(command.cost for command in commands)
        self.size, self.most_repeats = sum(span.size for span in reads), repeats
        self.staging = device.create_buffer(max(repeats * self.size, 4), MAP_READ | COPY_DST)

    async def run(self) -> Bytes:
        started = time.perf_counter()
        self.start(1)
        data = await self.finish()
        self._pace.note(self._cost, time.perf_counter() - started)
        return data

    def start(self, repeats: int) -> None:
        self.submit(repeats)
        self._reading = self.begin_reading(repeats * self.size)
        self._counts.update(dispatches=repeats * self._dispatches, submits=1, read_backs=1)

    async def finish(self) -> Bytes:
        """Wait for the work, and return the spans of each repeat, joined."""
        started = time.perf_counter_ns()
        data = await self._reading()
        self._counts["waited_ns"] += time.perf_counter_ns() - started
        return data

    @abstractmethod
    def submit(self, repeats: int) -> None: ...

    @abstractmethod
    def begin_reading(self, size: int) -> Callable[[], Awaitable[Bytes]]: ...

    @abstractmethod
    def destroy(self) -> None:
        """It may still be running."""


class Device(ABC):
    """Asks for WebGPU's default limits only, so what runs here runs on any adapter."""

    binding_limit = 128 << 20
    # What a shader that uses a feature starts with.
    directives: Mapping[str, str] = {"shader-f16": "enable f16;", "subgroups": "enable subgroups;"}

    def __init__(self, name: str, software: bool, features: set[str], about: dict[str, Any]):
        self.name, self.software, self.features, self.about = name, software, features, about
        self.counts: Counter[str] = Counter()  # of buffer_bytes, and of what recordings did
        self.checked: set[tuple[Shader, object]] = set()  # what passed the known-answer check
        self.pace = Pace()
        self._pipelines: dict[Shader, Pipeline] = {}
        # Made now: in a load that runs out of memory it could be invalid, and it outlives the load.
        self._levels = Arena(self).holding(level_pairs())

    @property
    @abstractmethod
    def lost(self) -> bool: ...

    @abstractmethod
    def create_buffer(self, size: int, usage: int) -> Any: ...

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        """Takes effect before the next submit, never between the dispatches of one."""

    @abstractmethod
    def copier(self, pairs: Sequence[tuple[Span, Span]]) -> Callable[[], object]:
        """What copies each first span to the second."""

    @abstractmethod
    async def create_pipeline(self, shader: Shader) -> Pipeline: ...

    @abstractmethod
    def create_group(self, layout: Any, handles: list[Any]) -> Any: ...

    @abstractmethod
    def record(
        self, commands: Sequence[Command], reads: Sequence[Span], repeats: int = 1
    ) -> Recording: ...

    def copy(self, pairs: Sequence[tuple[Span, Span]]) -> None:
        self.copier(pairs)()

    @abstractmethod
    def stamp(self, passes: Sequence[Sequence[Command]], ticks: Buffer) -> float:
        """Submit these, leave each one's start and end in `ticks`, and return a tick in seconds."""

    def weights_in(self, buffer: Buffer) -> dict[str, Buffer]:
        """The bindings of wgsl/include/weights.wgsl."""
        return {"bodies": buffer, "tails": buffer, "levels": self._levels}

    async def compile(self, shaders: Iterable[Shader]) -> None:
        missing = [shader for shader in dict.fromkeys(shaders) if shader not in self._pipelines]
        pipelines = await asyncio.gather(*map(self.create_pipeline, missing))
        self._pipelines.update(zip(missing, pipelines, strict=True))

    def bind(self, shader: Shader, buffers: Mapping[str, Buffer]) -> tuple[Any, Any]:
        """A compiled shader's pipeline, and a bind group of the buffers that it names."""
        pipeline = self._pipelines[shader]
        handles = [buffers[name].handle for name, _ in shader.bindings]
        return pipeline.handle, self.create_group(pipeline.layout, handles)

    async def run(self, commands: Sequence[Command] = (), reads: Sequence[Span] = ()) -> Bytes:
        """Run once and wait. With no arguments it waits for earlier work, and raises its errors."""
        submits = self.pace.split(commands)
        for each in submits:
            recording = self.record(each, reads if each is submits[-1] else ())
            try:
                data = await recording.run()
            finally:
                recording.destroy()
        return data


class Arena:
    """Buffers that are freed together."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.buffers: list[Buffer] = []

    def buffer(self, size: int, usage: int = STORAGE) -> Buffer:
        size = max(16, size + -size % 16)
        if size > self.device.binding_limit and usage == STORAGE:
            raise OutOfMemoryError(
                f"This model needs a GPU buffer of {size >> 20} MiB, over WebGPU's limit of "
                f"{self.device.binding_limit >> 20} MiB. Choose a smaller model."
            )
        buffer = Buffer(self.device.create_buffer(size, usage | COPY_SRC | COPY_DST), size)
        self.device.counts["buffer_bytes"] += size
        self.buffers.append(buffer)
        return buffer

    def holding(self, data: NDArray[Any] | bytes, usage: int = STORAGE) -> Buffer:
        array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
        buffer = self.buffer(array.nbytes, usage)
        self.device.write(buffer, 0, array)
        return buffer

    def free(self) -> None:
        while self.buffers:
            buffer = self.buffers.pop()
            buffer.handle.destroy()
            self.device.counts["buffer_bytes"] -= buffer.size


def as_bytes(data: NDArray[Any]) -> Bytes:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


def lost_error(reason: str) -> DeviceLostError:
    return DeviceLostError(
        f"The GPU was lost ({reason or 'no reason given'}). Load the model again. If that keeps "
        "happening, the model is too much for this GPU: take a smaller one, give nf4 as `quant`, "
        "or give cpu as `backend`."
    )


def memory_error() -> OutOfMemoryError:
    return OutOfMemoryError(
        "The GPU ran out of memory. Try a smaller quantisation, such as int8 or nf4, or a "
        "smaller model."
    )
