from rwkv_web.backends.webgpu.device import Device
from rwkv_web.backends.webgpu.shapes import HARDWARE, SOFTWARE, Shapes
from rwkv_web.models.model import Model
from rwkv_web.models.weights import Weights


async def choose_shapes(device: Device, model: Model, weights: Weights) -> Shapes:
    return SOFTWARE if device.software else HARDWARE
