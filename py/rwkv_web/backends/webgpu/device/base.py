"""The interface of a WebGPU device, which `browser` and `native` implement."""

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
from rwkv_web.backends.webgpu.device.idle import IdleQueue
from rwkv_web.backends.webgpu.device.pacing import Pace
from rwkv_web.backends.webgpu.shaders.layouts import level_pairs
from rwkv_web.backends.webgpu.shaders.rounding import round_up
from rwkv_web.backends.webgpu.shaders.templates import Shader
from rwkv_web.errors import DeviceLostError, Option, OutOfMemoryError

# GPUBufferUsage
MAP_READ = 1
COPY_SRC = 4
COPY_DST = 8
UNIFORM = 64
STORAGE = 128
QUERY_RESOLVE = 512
COMPUTE_STAGE = 4  # GPUShaderStage

CACHE_NAME = "tile-shapes-1"  # of a folder or of a Cache. Each entry has its own version

FEATURES = ("shader-f16", "subgroups", "timestamp-query")  # taken where they are offered
MAX_TIMED_PASSES = 32  # in one submit: Safari is unstable with many


@dataclass(frozen=True, eq=False)
class Buffer:
    """A GPU buffer: the platform's object, and its size in bytes."""

    handle: Any
    size: int


class Pipeline(NamedTuple):
    """A compiled shader, and the layout of its one bind group."""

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
    """A range of a buffer's bytes."""

    buffer: Buffer
    offset: int
    size: int


class Recording(ABC):
    """Dispatches and a read-back that can run again and again, up to `max_repeats` a submit."""

    def __init__(
        self, device: "Device", commands: Sequence[Command], reads: Sequence[Span], repeats: int
    ) -> None:
        self._counts = device.counts
        self._pace = device.pace
        self._idle = device.idle
        self._dispatches = len(commands)
        self.cost = sum(command.cost for command in commands)
        self.size = sum(span.size for span in reads)  # of one repeat's read-back
        self.max_repeats = repeats
        self.staging = device.create_buffer(max(repeats * self.size, 4), MAP_READ | COPY_DST)

    async def run(self) -> Bytes:
        """Run once and wait, and let the time correct the device's pace."""
        started = time.perf_counter()
        self.start(1)
        data = await self.finish()
        self._pace.note(self.cost, time.perf_counter() - started)
        return data

    def start(self, repeats: int) -> None:
        """Submit, and begin the read-back that `finish` waits for."""
        self._idle.note_use()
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
        """Free the staging buffer. The work may still be running."""


class Device(ABC):
    """A device with WebGPU's default limits only, so that what runs here runs on any adapter."""

    binding_limit = 128 << 20  # the bytes of the largest storage buffer
    # What a shader that uses a feature starts with.
    directives: Mapping[str, str] = {"shader-f16": "enable f16;", "subgroups": "enable subgroups;"}

    def __init__(self, name: str, software: bool, features: set[str], about: dict[str, Any]):
        self.name = name
        self.software = software  # the adapter runs on the CPU
        self.features = features  # of FEATURES
        self.about = about  # for diagnostics
        self.counts: Counter[str] = Counter()  # of buffer_bytes, and of what recordings did
        self.checked: set[tuple[Shader, object]] = set()  # what passed the known-answer check
        self.pace = Pace()
        self.idle = IdleQueue()
        self.pipelines: dict[Shader, Pipeline] = {}
        # Made now: in a load that runs out of memory it could be invalid, and it outlives the load.
        self._levels = Arena(self).holding(level_pairs())

    @property
    def has_timestamps(self) -> bool:
        return "timestamp-query" in self.features

    def distrust_timestamps(self) -> None:
        """Time by the host's clock from now on."""
        self.features = self.features - {"timestamp-query"}

    @property
    @abstractmethod
    def lost(self) -> bool: ...

    @abstractmethod
    def create_buffer(self, size: int, usage: int) -> Any: ...

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        """Queue a write. It takes effect before the next submit, and never within one."""

    @abstractmethod
    def copier(self, pairs: Sequence[tuple[Span, Span]]) -> Callable[[], object]:
        """A function that copies the first span of each pair to the second."""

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
    def submit_timed(self, passes: Sequence[Sequence[Command]], ticks: Buffer) -> float:
        """Submit these, leave each one's start and end in `ticks`, and return a tick in seconds."""

    @abstractmethod
    async def read_cached(self, name: str) -> str | None:
        """What `write_cached` stored on this machine, or None if that cannot be read."""

    @abstractmethod
    async def write_cached(self, name: str, text: str) -> None:
        """Store a measurement for later runs, unless storage is refused or full."""

    def weight_bindings(self, buffer: Buffer) -> dict[str, Buffer]:
        """The bindings of wgsl/include/weights.wgsl, for the matrices in a buffer."""
        return {"bodies": buffer, "tails": buffer, "levels": self._levels}

    async def compile(self, shaders: Iterable[Shader]) -> None:
        """Make pipelines of those shaders that have none yet."""
        missing = [shader for shader in dict.fromkeys(shaders) if shader not in self.pipelines]
        pipelines = await asyncio.gather(*map(self.create_pipeline, missing))
        self.pipelines.update(zip(missing, pipelines, strict=True))

    def bind(self, shader: Shader, buffers: Mapping[str, Buffer]) -> tuple[Any, Any]:
        """A compiled shader's pipeline, and a bind group of the buffers that it names."""
        pipeline = self.pipelines[shader]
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
        self._scratch: dict[int, Buffer] = {}  # by size

    @property
    def nbytes(self) -> int:
        return sum(buffer.size for buffer in self.buffers)

    def buffer(self, size: int, usage: int = STORAGE) -> Buffer:
        """A new buffer of zeros, which can also be copied to and from."""
        size = max(16, round_up(size, 16))
        if size > self.device.binding_limit and usage == STORAGE:
            raise OutOfMemoryError(
                f"This model needs a GPU buffer of {size >> 20} MiB, over WebGPU's limit of "
                f"{self.device.binding_limit >> 20} MiB. Choose a smaller model.",
                reason="too-large",
                needed=size,
                limit=self.device.binding_limit,
            )
        buffer = Buffer(self.device.create_buffer(size, usage | COPY_SRC | COPY_DST), size)
        self.device.counts["buffer_bytes"] += size
        self.buffers.append(buffer)
        return buffer

    def holding(self, data: NDArray[Any] | bytes, usage: int = STORAGE) -> Buffer:
        """A new buffer with these contents."""
        array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
        buffer = self.buffer(array.nbytes, usage)
        self.device.write(buffer, 0, array)
        return buffer

    def scratch(self, size: int) -> Buffer:
        """A buffer for what one dispatch hands to the next. All who ask for its size share it."""
        if size not in self._scratch:
            self._scratch[size] = self.buffer(size)
        return self._scratch[size]

    def free(self) -> None:
        self._scratch.clear()
        while self.buffers:
            buffer = self.buffers.pop()
            buffer.handle.destroy()
            self.device.counts["buffer_bytes"] -= buffer.size


def as_bytes(data: NDArray[Any]) -> Bytes:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


def layout_entries(shader: Shader) -> list[dict[str, Any]]:
    """The entries of a shader's GPUBindGroupLayout."""
    return [
        {"binding": index, "visibility": COMPUTE_STAGE, "buffer": {"type": buffer_type}}
        for index, (_, buffer_type) in enumerate(shader.bindings)
    ]


def group_entries(handles: list[Any]) -> list[dict[str, Any]]:
    """The entries of a GPUBindGroup of whole buffers."""
    return [{"binding": index, "resource": {"buffer": each}} for index, each in enumerate(handles)]


def lost_error(reason: str) -> DeviceLostError:
    return DeviceLostError(
        f"The GPU was lost ({reason or 'no reason given'}). Load the model again. If that keeps "
        "happening, the model is too much for this GPU: take a smaller one, give nf4 as ",
        Option("quant"),
        ", or give cpu as ",
        Option("backend"),
        ".",
    )


def memory_error() -> OutOfMemoryError:
    return OutOfMemoryError(
        "The GPU ran out of memory. Try a smaller quantisation, such as int8 or nf4, or a "
        "smaller model."
    )
