"""RWKV language models on WebGPU or the CPU, in Pyodide or natively.

engine = await rwkv_web.load("model.pth")
reply = await engine.chat.completions.create(messages=[{"role": "user", "content": "Hi"}])
"""

from rwkv_web.convert import convert
from rwkv_web.engine import Engine, Result, load
from rwkv_web.errors import (
    DeviceError,
    DeviceLostError,
    FileError,
    IsAdapterError,
    IsStateError,
    KnownAnswerError,
    LoraAlphaError,
    OptionError,
    OutOfMemoryError,
    RwkvError,
)
from rwkv_web.forecasting import Forecast, forecast
from rwkv_web.inspection import FileInfo, check, inspect
from rwkv_web.loaded.info import Info
from rwkv_web.loaded.lora import Lora
from rwkv_web.loaded.variant import LoraReport
from rwkv_web.models.hooks import Hook
from rwkv_web.notices import LoadWarning
from rwkv_web.runtime import State
from rwkv_web.sources.downloads import KeptFile, delete_downloads, list_downloads

__all__ = [
    "DeviceError",
    "DeviceLostError",
    "Engine",
    "FileError",
    "FileInfo",
    "Forecast",
    "Hook",
    "Info",
    "IsAdapterError",
    "IsStateError",
    "KeptFile",
    "KnownAnswerError",
    "LoadWarning",
    "Lora",
    "LoraAlphaError",
    "LoraReport",
    "OptionError",
    "OutOfMemoryError",
    "Result",
    "RwkvError",
    "State",
    "check",
    "convert",
    "delete_downloads",
    "forecast",
    "inspect",
    "list_downloads",
    "load",
]
