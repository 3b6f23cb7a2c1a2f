"""What runs a model's stages: WGSL kernels on WebGPU, or their NumPy twins on the CPU."""

from rwkv_web.backends.base import Backend
from rwkv_web.errors import DeviceError, OptionError

BACKENDS = ("auto", "webgpu", "cpu")


async def open_backend(name: str, run_ahead: bool = True) -> Backend:
    """ "auto" takes a hardware adapter or else the CPU, which is faster than a software adapter."""
    if not isinstance(name, str) or name.lower() not in BACKENDS:
        raise OptionError(f"backend is one of {', '.join(BACKENDS)}, not {name!r:.40}.")
    name = name.lower()
    if name != "cpu":
        from rwkv_web.backends.webgpu.opening import open_device

        try:
            device = await open_device(hardware_only=name == "auto")
        except DeviceError:
            if name == "webgpu":
                raise
        else:
            from rwkv_web.backends.webgpu.backend import WebGpuBackend

            return WebGpuBackend(device, run_ahead=run_ahead)

    from rwkv_web.backends.cpu.backend import CpuBackend

    return CpuBackend()
