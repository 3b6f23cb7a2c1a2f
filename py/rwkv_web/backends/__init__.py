"""What runs a model's stages: WGSL kernels on WebGPU, or WebAssembly kernels or NumPy on a CPU."""

from rwkv_web.backends.base import Backend
from rwkv_web.errors import DeviceError, Option, OptionError

BACKENDS = ("auto", "webgpu", "cpu")


async def open_backend(name: str, run_ahead: bool = True) -> Backend:
    """The back end of this name, with no model yet. `run_ahead` allows speculative decoding.

    "auto" takes a hardware adapter or else the CPU, which is faster than a software adapter.
    """
    if not isinstance(name, str) or name.lower() not in BACKENDS:
        raise OptionError(Option("backend"), f" is one of {', '.join(BACKENDS)}, not {name!r:.40}.")
    name = name.lower()
    # Each back end is imported only when it is chosen, because imports are slow in Pyodide.
    if name != "cpu":
        from rwkv_web.backends.webgpu.device import open_device

        try:
            device = await open_device(hardware_only=name == "auto")
        except DeviceError:
            if name == "webgpu":
                raise
        else:
            from rwkv_web.backends.webgpu.backend import WebGpuBackend

            return WebGpuBackend(device, speculative=run_ahead)

    from rwkv_web.backends.cpu.backend import CpuBackend

    return CpuBackend()
