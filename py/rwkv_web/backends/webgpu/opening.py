"""Opens the platform's device once, so that compiled kernels serve every model after the first."""

import sys

from rwkv_web.backends.webgpu.device import Device
from rwkv_web.errors import DeviceError

_device: Device | None = None


async def open_device(hardware_only: bool = False) -> Device:
    global _device
    if _device is None or _device.lost:
        if sys.platform == "emscripten":
            from rwkv_web.backends.webgpu.browser import request_device
        else:
            from rwkv_web.backends.webgpu.native import request_device
        _device = await request_device(hardware_only)
    if _device is None or (hardware_only and _device.software):
        raise DeviceError("The only WebGPU adapter is a software one.")
    return _device
