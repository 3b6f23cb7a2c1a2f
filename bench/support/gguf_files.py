"""RWKV-7 GGUF files at the released shapes, for the benchmarks beside llama.cpp."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import gguf

import rwkv_web
from bench.support.models import CACHE, SHAPES
from tests.support.weights import random_weights, save_safetensors

# The type that each size is timed in, unless a benchmark names another.
TYPES = {"0.1B": "Q8_0", "0.4B": "Q8_0", "1.5B": "Q4_K_M", "2.9B": "Q4_K_M"}


def llama_program(name: str) -> Path:
    return Path(os.environ.get("RWKV_WEB_LLAMA_CPP", "")) / name


def gguf_file(size: str, quant: str | None = None) -> Path:
    """A random model, quantised by llama.cpp. To save minutes, its later layers copy the second."""
    quant = quant or TYPES[size]
    shape = SHAPES[size]
    path = CACHE / f"rwkv7-{size}-{quant}.gguf"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            names = "two.safetensors", "two.gguf", "quantised.gguf", "whole.gguf"
            source, plain, quantised, whole = (Path(folder, name) for name in names)
            sizes = {"width": shape["width"], "ranks": shape["ranks"], "head_size": 64}
            save_safetensors(random_weights("7", layers=2, vocab=65536, **sizes), source, "f16")
            asyncio.run(rwkv_web.convert(source, plain, dtype="f16"))
            command = [llama_program("llama-quantize"), plain, quantised, quant]
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
            _repeat_last_layer(quantised, whole, shape["layers"])
            whole.rename(path)
    return path


def _repeat_last_layer(source: Path, path: Path, layers: int) -> None:
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "rwkv7")
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            value = layers if key == "rwkv7.block_count" else field.contents()
            writer.add_key_value(key, value, *field.types)
    # Layer after layer, as llama.cpp writes them. The order decides how fast a file loads.
    second_layer = [tensor for tensor in reader.tensors if tensor.name.startswith("blk.1.")]
    for tensor in reader.tensors:
        if not tensor.name.startswith("blk.1."):
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    for layer in range(1, layers):
        for tensor in second_layer:
            name = tensor.name.replace("blk.1.", f"blk.{layer}.")
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
