"""The device in a browser, from Pyodide."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from itertools import accumulate
from typing import Any

import js
import numpy as np
from numpy.typing import NDArray
from pyodide.code import run_js
from pyodide.ffi import JsException, to_js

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

REPORTED_LIMITS = (
    "maxBufferSize",
    "maxStorageBufferBindingSize",
    "maxStorageBuffersPerShaderStage",
    "maxComputeWorkgroupStorageSize",
    "maxComputeInvocationsPerWorkgroup",
)


async def request_device(hardware_only: bool) -> Device | None:
    """A new device, or None if only a software adapter is on offer and that is not wanted."""
    gpu = getattr(js.navigator, "gpu", None)
    if not gpu:
        raise DeviceError(
            "This browser offers no WebGPU here. It needs a recent version, and a page served "
            "over HTTPS or from localhost. The cpu back end works without it."
        )
    try:
        adapter = await gpu.requestAdapter(powerPreference="high-performance")
    except JsException as error:  # Firefox rejects where the driver is on its blocklist
        raise DeviceError(
            f"The browser refused WebGPU ({error.message}). Use the cpu back end."
        ) from None
    if not adapter:
        raise DeviceError(
            "The browser found no WebGPU adapter. Check that hardware acceleration is on, or use "
            "the cpu back end."
        )
    software = bool(getattr(adapter.info, "isFallbackAdapter", False))
    if software and hardware_only:
        return None
    features = [name for name in FEATURES if adapter.features.has(name)]
    try:
        device = await adapter.requestDevice(requiredFeatures=to_js(features))
    except JsException as error:
        raise DeviceError(f"The WebGPU adapter gave no device: {error.message}") from None
    return BrowserDevice(adapter, device, software, await _replay_module())


async def _replay_module() -> Any:
    """replay.js. Our own worker has registered it, and any other page takes it from the wheel."""
    try:
        import rwkv_web_replay
    except ImportError:
        source = (files(__package__) / "replay.js").read_text("utf-8")
        url = js.URL.createObjectURL(js.Blob.new(to_js([source]), type="text/javascript"))
        return await run_js("(url) => import(url)")(url)
    return rwkv_web_replay


class BrowserDevice(Device):
    """A GPUDevice, whose queue is driven through replay.js."""

    def __init__(self, adapter: Any, device: Any, software: bool, replay: Any) -> None:
        about: dict[str, Any] = {
            key: getattr(adapter.info, key)
            for key in ("vendor", "architecture", "device", "description")
        }
        name = about["description"] or f"{about['vendor']} {about['architecture']}".strip()
        about["features"] = sorted(adapter.features)
        about["limits"] = {key: getattr(adapter.limits, key) for key in REPORTED_LIMITS}
        self.gpu = device
        self.replay = replay
        self.queue = replay.Queue.new(device)
        self._queries: Any = None
        super().__init__(name or "WebGPU", software, set(FEATURES) & set(device.features), about)

    @property
    def lost(self) -> bool:
        return self.queue.lost is not None

    def create_buffer(self, size: int, usage: int) -> Any:
        return self.gpu.createBuffer(size=size, usage=usage)

    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        self.queue.write(buffer.handle, offset, as_bytes(data))

    def copier(self, pairs: Sequence[tuple[Span, Span]]) -> Callable[[], object]:
        copies = [
            (source.buffer.handle, source.offset, source.size, target.buffer.handle, target.offset)
            for source, target in pairs
        ]
        return partial(self.queue.copy, to_js(copies))

    async def create_pipeline(self, shader: Shader) -> Pipeline:
        entries = layout_entries(shader)
        layout = self.gpu.createBindGroupLayout(entries=to_js(entries))
        # In a scope of its own, so that a refused shader fails nothing that runs meanwhile.
        self.gpu.pushErrorScope("validation")
        module = self.gpu.createShaderModule(label=shader.name, code=shader.code)
        module_error = self.gpu.popErrorScope()
        try:
            pipeline = await self.gpu.createComputePipelineAsync(
                layout=self.gpu.createPipelineLayout(bindGroupLayouts=to_js([layout])),
                compute=to_js({"module": module}),
            )
        except JsException as error:
            if self.lost:
                raise lost_error(self.queue.lost) from None
            failure = await module_error  # the compiler's own words, if it had any
            reason = failure.message if failure else error.message
            raise DeviceError(f"The GPU refused the kernel {shader.name}: {reason}") from None
        return Pipeline(pipeline, layout)

    def create_group(self, layout: Any, handles: list[Any]) -> Any:
        entries = group_entries(handles)
        return self.gpu.createBindGroup(layout=layout, entries=to_js(entries))

    def submit_timed(self, passes: Sequence[Sequence[Command]], ticks: Buffer) -> float:
        if self._queries is None:
            self._queries = self.gpu.createQuerySet(type="timestamp", count=2 * MAX_TIMED_PASSES)
        plain = to_js([[command[:4] for command in commands] for commands in passes])
        self.queue.submitTimed(plain, self._queries, ticks.handle)
        return 1e-9

    async def read_cached(self, name: str) -> str | None:
        # A page that is not a secure context has no `caches`.
        with suppress(JsException, AttributeError):
            response = await (await js.caches.open(CACHE_NAME)).match(_cache_key(name))
            return str(await response.text()) if response else None
        return None

    async def write_cached(self, name: str, text: str) -> None:
        with suppress(JsException, AttributeError):
            await (await js.caches.open(CACHE_NAME)).put(_cache_key(name), js.Response.new(text))

    def record(
        self, commands: Sequence[Command], reads: Sequence[Span], repeats: int = 1
    ) -> Recording:
        return BrowserRecording(self, commands, reads, repeats)


def _cache_key(name: str) -> str:
    return f"https://rwkv-web.invalid/{name}"  # a Cache's keys are URLs; this is never fetched


class BrowserRecording(Recording):
    """A wrapper of replay.js's `Recording`."""

    def __init__(
        self,
        device: BrowserDevice,
        commands: Sequence[Command],
        reads: Sequence[Span],
        repeats: int,
    ) -> None:
        super().__init__(device, commands, reads, repeats)
        self._device = device
        *starts, _ = accumulate((span.size for span in reads), initial=0)
        copies = [
            (buffer.handle, offset, size, self.staging, at)
            for (buffer, offset, size), at in zip(reads, starts, strict=True)
        ]
        self._recording = device.replay.Recording.new(
            device.queue,
            to_js([each[:4] for each in commands]),
            to_js(copies),
            self.staging,
            repeats,
        )

    def submit(self, repeats: int) -> None:
        self._recording.submit(repeats)

    def begin_reading(self, size: int) -> Callable[[], Awaitable[Bytes]]:
        out = np.empty(size, np.uint8)
        return partial(self._checked, self._recording.read(out, size), out)

    def destroy(self) -> None:
        self._recording.destroy()

    async def _checked(self, reading: Awaitable[Any], out: Bytes) -> Bytes:
        failure = await reading
        if failure:
            kind, message = failure
            if kind == "lost":
                raise lost_error(message)
            if kind == "memory":
                raise memory_error()
            raise DeviceError(f"The GPU refused its work: {message}")
        return out
