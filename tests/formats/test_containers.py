"""The readers of file formats, on good and bad files."""

import json
import struct

import gguf
import numpy as np
import pytest

from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.formats.dtypes import WEIGHT_TYPES
from rwkv_web.formats.limits import MAX_HEADER_BYTES, MAX_TENSORS
from rwkv_web.sources import MemorySource
from tests.formats.writers import finish_gguf

pytestmark = pytest.mark.quick


def safetensors(header, data=bytes(16), length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", length or len(text)) + text + data


def entry(shape=(4,), offsets=(0, 16), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def gguf_file(*, version=3, tensors=1, keys=0, rank=1, size=32, kind=0, offset=0):
    head = struct.pack("<4sIQQQ1sI", b"GGUF", version, tensors, keys, 1, b"w", rank)
    return head + struct.pack("<QIQ", size, kind, offset) + bytes(256)


def rwkvcpp_file(*, version=101, rank=1, name=1, kind=0, size=32):
    return (
        struct.pack("<4s9i", b"fmgg", version, 1, 1, 1, 0, rank, name, kind, size)
        + b"w"
        + bytes(128)
    )


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123\n"

BAD_FILES = {
    "git-lfs pointer": [POINTER, b"\xef\xbb\xbf\r\n" + POINTER.replace(b"\n", b"\r\n")],
    "HTML page": [b"<!doctype html><html>", b"\xef\xbb\xbf\n\n<HTML lang=en>", b"<!-- 404 -->"],
    "is empty": [b""],
    "nothing but zeros": [bytes(4096)],
    "JSON file": [b'{"error": "Entry not found"}', b'{"model":{"a": 1}}'],
    "archive": [b"\x1f\x8b\x08" + bytes(20)],
    "LLaMA": [b"tjgg\1\0\0\0", b"fmgg\1\0\0\0", b"lmgg\0\x7d\0\0"],
    "known kind: it starts 'Access denied": [b"Access denied: sign in first"],
    "not a model file": [b"hello", np.random.default_rng(0).bytes(1000)],
    "header length": [
        safetensors({"w": entry()}, length=length)
        for length in (1000, MAX_HEADER_BYTES + 1, 1 << 62, (1 << 64) - 1)
    ],
    "not valid JSON": [safetensors(b'{"w": '), safetensors(b'{"w":' + b"[" * 200_000)],
    "'w' runs to byte": [
        safetensors({"w": entry()}, bytes(15)),
        safetensors({"w": entry(offsets=(1 << 60, (1 << 60) + 16))}),
        gguf_file(offset=1 << 40),
        rwkvcpp_file(size=33),
    ],
    "'w' has an impossible offset": [
        safetensors({"w": entry(offsets=(-8, 8))}),
        safetensors({"w": entry(offsets=(0.0, 16))}),
        gguf_file(offset=3),
    ],
    "do not fit its shape": [safetensors({"w": entry(shape=(3,))})],
    "inside another tensor": [safetensors({"v": entry(), "w": entry((2,), (8, 16))})],
    "impossible shape": [
        *(safetensors({"w": entry(shape)}) for shape in ([-4], [True], "4", [0, 1 << 50])),
        gguf_file(size=1 << 63),
        rwkvcpp_file(size=-1),
    ],
    "lacks a type": [safetensors({"w": {}}), safetensors({"w": 3})],
    "metadata": [safetensors({"__metadata__": {"a": 1}})],
    "as 'F4'": [safetensors({"w": entry(dtype="F4")})],
    "limit is 8": [safetensors({"w": entry([1] * 9)}), gguf_file(rank=9), rwkvcpp_file(rank=9)],
    "tensors, over the limit": [
        safetensors(dict.fromkeys(map(str, range(MAX_TENSORS + 1)), 0)),
        gguf_file(tensors=1 << 60),
    ],
    "keys, over the limit": [gguf_file(keys=1 << 60)],
    "GGUF version 1": [gguf_file(version=1)],
    "big-endian": [gguf_file(version=3 << 24)],
    "unknown type 99": [gguf_file(kind=99)],
    "not whole Q4_K blocks": [gguf_file(kind=12)],
    "withdrawn": [rwkvcpp_file(kind=4)],
    "early rwkv.cpp": [rwkvcpp_file(version=100, kind=2)],
    "impossible length": [rwkvcpp_file(name=-1)],
    "impossible sizes": [b"rwkv7.c\0" + bytes(100)],
    "RWKV-7b": [b"rwkv7.c\0" + struct.pack("<12i", 0, 8, 8, 1, 8, 1, 1, 1, 1, 1, 1, 32)],
}


@pytest.mark.parametrize("message", BAD_FILES)
async def test_a_bad_file_is_named_with_its_cause(message):
    for data in BAD_FILES[message]:
        with pytest.raises(FileError, match=message) as caught:
            await open_container(MemorySource(data, "model.pth"))
        assert "model.pth" in str(caught.value)


async def test_the_files_that_the_bad_ones_are_made_from_open():
    for data in (safetensors({"w": entry()}), gguf_file(), rwkvcpp_file()):
        assert list((await open_container(MemorySource(data))).tensors) == ["w"]


async def test_no_header_length_hides_a_safetensors_file():
    """Its first bytes are arbitrary, and can spell the start of JSON, a pickle or gzip."""
    header = json.dumps({"w": entry()}).encode()
    for start in (b'{"', b"[1", b"\x80\x02", b"\x1f\x8b", b"BZh", b" {"):
        data = safetensors(header.ljust(int.from_bytes(start, "little")))
        assert (await open_container(MemorySource(data))).format == "safetensors"


async def test_gguf_keys_and_every_block_type(tmp_path):
    random = np.random.default_rng(0)
    words = [f"word {index}" for index in range(30_000)]  # several read-aheads
    writer = gguf.GGUFWriter(tmp_path / "file", "any")
    writer.add_custom_alignment(256)
    writer.add_array("words", words)
    writer.add_array("numbers", [3, -1])
    writer.add_float64("real", 0.1)
    writer.add_bool("flag", True)
    stored = {}
    for name, dtype in WEIGHT_TYPES.items():
        stored[name] = random.integers(0, 256, (3, dtype.row_bytes(512)), np.uint8)
        writer.add_tensor(name, stored[name], raw_dtype=gguf.GGMLQuantizationType[name])
    container = await open_container(
        MemorySource(finish_gguf(writer, tmp_path / "file").read_bytes())
    )

    assert container.fields["words"] == [word.encode() for word in words]
    assert list(container.fields["numbers"]) == [3, -1]
    assert (container.fields["real"], container.fields["flag"]) == (0.1, True)
    for name, raw in stored.items():
        tensor = container.tensors[name]
        assert (tensor.shape, tensor.dtype) == ((3, 512), WEIGHT_TYPES[name])
        np.testing.assert_array_equal(await tensor.read(1), raw[1:])
