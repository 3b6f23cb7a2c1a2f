"""A damaged file opens or raises our own error, in bounded memory and with bounded reading."""

import os
import random
import tracemalloc

import gguf
import pytest
import torch

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.errors import FileError
from rwkv_web.sources import MemorySource
from tests.formats import writers
from tests.support.repeats import by_default
from tests.support.weights import random_weights, save_pth, save_safetensors

ROUNDS = int(os.environ.get("RWKV_WEB_FUZZ_ROUNDS", "120"))
EXTREMES = [0, 1, 5, 255, 1 << 15, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 62, (1 << 64) - 1]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def tiny(version, width=4, layers=1):
    """Small enough that most of a file is header."""
    ranks = dict.fromkeys(("w", "a", "v", "g", "mix", "decay"), 2)
    sizes = {"width": width, "ffn": width, "head_size": 2, "vocab": 3}
    return random_weights(version, layers=layers, ranks=ranks, **sizes)


def save_legacy(weights, path):
    tensors = {name: torch.from_numpy(tensor) for name, tensor in weights.items()}
    torch.save(tensors, path, _use_new_zipfile_serialization=False)
    return path


FILES = {
    "torch": lambda path: save_pth(tiny("7"), path),
    "legacy": lambda path: save_legacy(tiny("5.0"), path),
    "safetensors": lambda path: save_safetensors(tiny("5.1"), path),
    "web-rwkv": lambda path: save_safetensors(writers.as_web_rwkv(tiny("6"), old=True), path),
    "fla": lambda path: save_safetensors(writers.as_fla(tiny("6")), path),
    "gguf": lambda path: writers.save_gguf(tiny("7"), path, tokens=[("<s>", 3), ("\\n", 1)]),
    "quantised": lambda path: writers.save_gguf(tiny("6", 32, 2), path, rescale=1, quant=Q8_0),
    "rwkv.cpp": lambda path: writers.save_rwkvcpp(tiny("5.2"), path),
    "rwkv7.c": lambda path: writers.save_rwkv7c(tiny("7", layers=2), path),
}


class Metered(MemorySource):
    served = 0

    async def _read(self, offset, size):
        self.served += size
        assert self.served < 100 * self.size + (8 << 20)
        return await super()._read(offset, size)


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 8])):
        # Headers are at the start, and a zip's table at the end.
        at = draw.randrange(min(len(data), draw.choice([64, 512, 4096, len(data)])))
        at = len(data) - 1 - at if draw.random() < 0.2 else at
        size, other = draw.choice([1, 2, 4, 8]), draw.randrange(len(data))
        match draw.randrange(6):
            case 0:
                data[at] ^= 1 << draw.randrange(8)
            case 1:
                data[at] = draw.randrange(256)
            case 2:
                data[at : at + size] = draw.choice(EXTREMES).to_bytes(8, "little")[:size]
            case 3:
                data[at] = draw.choice(b'0123456789-.e,[]{}"')
            case 4:
                data[at : at + size] = data[other : other + size]
            case 5:
                data[at : at + size] = data[other : other + draw.randrange(1, 16)]
    return bytes(data)


async def opens(data):
    try:
        checkpoint = await open_checkpoint(Metered(data))
        for tensor in checkpoint.tensors.values():
            assert (await tensor.floats()).shape == tensor.shape
        assert all(isinstance(token, bytes) for token in checkpoint.vocabulary or [])
    except FileError:
        return False
    return True


ONE_FOR_EACH_READER = ["torch", "legacy", "safetensors", "gguf", "rwkv.cpp", "rwkv7.c"]


@pytest.mark.parametrize("kind", by_default(ONE_FOR_EACH_READER, FILES))
async def test_a_mutated_file_opens_or_is_refused(tmp_path, kind):
    data = FILES[kind](tmp_path / "model").read_bytes()
    assert await opens(data)
    draw = random.Random(kind)
    tracemalloc.start()
    try:
        outcomes = {await opens(mutated(data, draw)) for _ in range(ROUNDS)}
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", FILES)
async def test_a_file_cut_anywhere_says_so(tmp_path, kind):
    data = FILES[kind](tmp_path / "model").read_bytes()
    # GGUF pads its last tensor to 32 bytes, and loses nothing without them.
    for size in [*range(40), *range(40, len(data) - 32, len(data) // 40)]:
        with pytest.raises(FileError, match="cut off"):
            await open_checkpoint(data[:size])
