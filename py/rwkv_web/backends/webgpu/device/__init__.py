"""The WebGPU device. It is opened once, so that compiled kernels serve every later model too."""

import sys

from rwkv_web.backends.webgpu.device.base import Device
from rwkv_web.errors import DeviceError

current: Device | None = None  # what `open_device` returns, until it is lost


async def open_device(hardware_only: bool = False) -> Device:
    global current
    if current is None or current.lost:
        if sys.platform == "emscripten":
            from rwkv_web.backends.webgpu.device.browser import request_device
        else:
            from rwkv_web.backends.webgpu.device.native import request_device
        current = await request_device(hardware_only)
    if current is None or (hardware_only and current.software):
        raise DeviceError("The only WebGPU adapter is a software one.")
    return current
