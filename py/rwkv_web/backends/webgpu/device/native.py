"""The device outside a browser, through the `wgpu` package."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes
from rwkv_web.backends.webgpu.device.base import (
    CACHE_NAME,
    FEATURES,
    MAX_TIMED_PASSES,
    Buffer,
    Command,
    Device,
    Pipeline,
    Recording,
    Span,
    as_bytes,
    group_entries,
    layout_entries,
    lost_error,
    memory_error,
)
from rwkv_web.backends.webgpu.shaders.templates import Shader
from rwkv_web.errors import DeviceError
from rwkv_web.sources.cache_folder import cache_folder

# wgpu grants the adapter's own limits unless it is told otherwise.
DEFAULT_LIMITS = {
    "max-storage-buffer-binding-size": Device.binding_limit,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
}


async def request_device(hardware_only: bool) -> Device | None:
    """A new device, or None if only a software adapter is on offer and that is not wanted."""
    try:
        import wgpu
    except ImportError:
        raise DeviceError(
            "The webgpu back end needs the wgpu package: install rwkv-web with its gpu extra."
        ) from None
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError as error:
        raise DeviceError(
            "No WebGPU adapter was found. Install the GPU's Vulkan driver, or use the cpu back end."
        ) from error
    software = adapter.info["adapter_type"] == "CPU"
    return None if software and hardware_only else NativeDevice(adapter, software)


class NativeDevice(Device):
    """A device of wgpu, which needs no directive for subgroups."""

    directives: Mapping[str, str] = {**Device.directives, "subgroups": ""}

    def __init__(self, adapter: Any, software: bool) -> None:
        names = {name: name for name in FEATURES} | {"subgroups": "subgroup"}  # wgpu's own
        features = {name for name in FEATURES if names[name] in adapter.features}
        self._queries: Any = None
        about = {**adapter.info, "features": sorted(adapter.features), "limits": adapter.limits}
        self._lost = False
        with self.errors():
            self.gpu = adapter.request_device_sync(
                required_features=[names[name] for name in features], required_limits=DEFAULT_LIMITS
            )
        super().__init__(adapter.info["device"], software, features, about)

    @property
    def lost(self) -> bool:
        return self._lost

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns wgpu's errors into ours. It reports a lost device by its message alone."""
        import wgpu

        try:
            yield
        except (wgpu.GPUError, RuntimeError) as error:
            message = str(error)
            if "lost" in message.lower():
                self._lost = True
                raise lost_error(message) from error
            if isinstance(error, MemoryError) or "enough memory" in message.lower():
                raise memory_error() from error
            raise DeviceError(f"The GPU refused its work: {message}") from error

    def create_buffer(self, size: int, usage: int) -> Any:
        with self.errors():
            return self.gpu.create_buffer(size=size, usage=usage)

    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        with self.errors():
            self.gpu.queue.write_buffer(buffer.handle, offset, as_bytes(data))

    def copier(self, pairs: Sequence[tuple[Span, Span]]) -> Callable[[], object]:
        return partial(self.copy, pairs)

    def copy(self, pairs: Sequence[tuple[Span, Span]]) -> None:
        with self.errors():
            encoder = self.gpu.create_command_encoder()
            for source, target in pairs:
                encoder.copy_buffer_to_buffer(
                    source.buffer.handle,
                    source.offset,
                    target.buffer.handle,
                    target.offset,
                    source.size,
                )
            self.gpu.queue.submit([encoder.finish()])

    async def create_pipeline(self, shader: Shader) -> Pipeline:
        if self.idle.is_running:  # a request that arrives meanwhile must not wait for the compiler
            return await asyncio.to_thread(self._compile, shader)
        return self._compile(shader)

    def _compile(self, shader: Shader) -> Pipeline:
        entries = layout_entries(shader)
        with self.errors():
            layout = self.gpu.create_bind_group_layout(entries=entries)
            module = self.gpu.create_shader_module(label=shader.name, code=shader.code)
            pipeline = self.gpu.create_compute_pipeline(
                layout=self.gpu.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": "main"},
            )
        return Pipeline(pipeline, layout)

    def create_group(self, layout: Any, handles: list[Any]) -> Any:
        entries = group_entries(handles)
        with self.errors():
            return self.gpu.create_bind_group(layout=layout, entries=entries)

    def submit_timed(self, passes: Sequence[Sequence[Command]], ticks: Buffer) -> float:
        # wgpu leaves timestamps in the GPU's own ticks, and has no public call for their length.
        from wgpu.backends.wgpu_native._ffi import lib

        with self.errors():
            self._queries = self._queries or self.gpu.create_query_set(
                type="timestamp", count=2 * MAX_TIMED_PASSES
            )
            encoder = self.gpu.create_command_encoder()
            for index, commands in enumerate(passes):
                writes = {
                    "query_set": self._queries,
                    "beginning_of_pass_write_index": 2 * index,
                    "end_of_pass_write_index": 2 * index + 1,
                }
                _add_pass(encoder, commands, timestamp_writes=writes)
            encoder.resolve_query_set(self._queries, 0, 2 * len(passes), ticks.handle, 0)
            self.gpu.queue.submit([encoder.finish()])
        return float(lib.wgpuQueueGetTimestampPeriod(self.gpu.queue._internal)) / 1e9

    async def read_cached(self, name: str) -> str | None:
        with suppress(OSError, UnicodeError):
            return (cache_folder() / CACHE_NAME / name).read_text("utf-8")
        return None

    async def write_cached(self, name: str, text: str) -> None:
        with suppress(OSError):
            folder = cache_folder() / CACHE_NAME
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")

    def record(
        self, commands: Sequence[Command], reads: Sequence[Span], repeats: int = 1
    ) -> Recording:
        return NativeRecording(self, commands, reads, repeats)


class NativeRecording(Recording):
    """Commands that Python encodes anew for each submit."""

    def __init__(
        self, device: NativeDevice, commands: Sequence[Command], reads: Sequence[Span], repeats: int
    ) -> None:
        super().__init__(device, commands, reads, repeats)
        self._device = device
        self._commands = commands
        self._reads = reads
        self._next: Any = None  # a command buffer that is encoded ahead of time
        self._runs = 0

    def _encode(self, repeats: int) -> Any:
        encoder = self._device.gpu.create_command_encoder()
        at = 0
        encoder.clear_buffer(self.staging, 0, 4)  # so that mapping waits even with no reads
        for _ in range(repeats):
            _add_pass(encoder, self._commands)
            for buffer, offset, size in self._reads:
                encoder.copy_buffer_to_buffer(buffer.handle, offset, self.staging, at, size)
                at += size
        return encoder.finish()

    def submit(self, repeats: int) -> None:
        with self._device.errors():
            self._device.gpu.queue.submit([self._next or self._encode(repeats)])
            # What ran twice will run again: encode it while the GPU is busy.
            self._runs += 1
            self._next = self._encode(1) if self._runs > 1 and self.max_repeats == 1 else None

    def begin_reading(self, size: int) -> Callable[[], Awaitable[Bytes]]:
        with self._device.errors():
            mapped = self.staging.map_async("READ", 0, max(size, 4))

        async def read() -> Bytes:
            with self._device.errors():
                mapped.sync_wait()
                data = np.frombuffer(self.staging.read_mapped(0, max(size, 4)), np.uint8)
                self.staging.unmap()
            return data[:size]

        return read

    def destroy(self) -> None:
        self.staging.destroy()


def _add_pass(encoder: Any, commands: Sequence[Command], **options: Any) -> None:
    compute = encoder.begin_compute_pass(**options)
    for pipeline, group, x, y, _ in commands:
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(x, y)
    compute.end()
