"""Nothing is lost: no half file, no overwritten input, no silent overflow or omission."""

import asyncio
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from rwkv_web import FileError, OptionError, convert
from rwkv_web.sources.sinks import FileSink
from tests.convert.helpers import ENVIRONMENT, files_here, model
from tests.support import adapters
from tests.support.weights import random_weights, save_pth, save_safetensors


@pytest.mark.parametrize("stored", ["bf16", "f32"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.st", {}),
        ("out.gguf", {}),
        ("out.pth", {"dtype": "f16"}),
        ("out.safetensors", {"quant": "int8"}),
    ],
)
async def test_an_overflow_names_the_tensor_and_leaves_nothing(stored, name, options):
    weights = random_weights("7")
    weights["blocks.1.ffn.key.weight"][5, 7] = -131072
    save_pth(weights, "in.pth", stored)
    with pytest.raises(FileError, match=r"blocks\.1\.ffn\.key\.weight .* -131072.* overflow f16"):
        await convert("in.pth", f"new/folder/{name}", **options)
    assert files_here() == ["in.pth"]


@pytest.mark.parametrize("name", ["out.st", "out.pth", "out.gguf"])
async def test_a_value_that_is_not_finite_is_named(name):
    weights = random_weights("7")
    weights["blocks.0.att.k_k"].flat[3] = np.nan
    with pytest.raises(FileError, match=r"blocks\.0\.att\.k_k holds values that are not finite"):
        await convert(save_pth(weights, "in.pth"), name)


async def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one():
    weights, source = model("7")
    Path("out.st").write_text("mine")
    with pytest.raises(FileError, match="exists already"):
        await convert(source, "out.st")
    weights["head.weight"][0, 0] = 1e9
    with pytest.raises(FileError, match="overflow"):
        await convert(save_pth(weights, "bad.pth"), "out.st", overwrite=True)
    assert Path("out.st").read_text() == "mine"
    result = await convert(source, "out.st", overwrite=True)
    assert [(file.name, file.bytes) for file in result.files] == [
        ("out.st", Path("out.st").stat().st_size)
    ]


@pytest.mark.parametrize("stage", ["write", "verify"])
async def test_cancelling_leaves_nothing(stage):
    _, source = model("7a")
    task = asyncio.create_task(
        convert(
            source,
            "new/out.bin",
            to="rwkv7c",
            on_progress=lambda now, *_: now == stage and task.cancel(),
        )
    )
    with pytest.raises(asyncio.CancelledError):
        await task
    assert files_here() == ["model.pth"]


async def test_a_disk_that_changes_a_byte_is_noticed(monkeypatch):
    write = FileSink.write

    async def faulty(self, data):
        await write(self, data[:-1] + bytes([data[-1] ^ (len(data) == 150 * 64 * 2)]))

    monkeypatch.setattr(FileSink, "write", faulty)
    with pytest.raises(FileError, match="did not read back"):
        await convert(model("7")[1], "out.st")
    assert files_here() == ["model.pth"]


async def test_unknown_tensors_are_copied_where_they_can_be_and_always_reported():
    _, source = model("7", vocab=256)
    extras = {"vision.proj": torch.ones(2, 3), "step": torch.tensor(7), "none": torch.zeros(0)}
    torch.save(torch.load(source) | extras, source)
    for to, fate in {
        "pth": "copied",
        "st": "copied",
        "gguf": "left out",
        "saved": "left out",
    }.items():
        result = await convert(source, f"out.{to}", to=to)
        assert result.warnings == [f"Unknown tensors, which are {fate}: vision.proj, step, none."]
    copied = torch.load("out.pth", weights_only=True)
    assert all(torch.equal(copied[name], tensor) for name, tensor in extras.items())


async def test_a_vocabulary_that_is_left_behind_is_reported():
    _, source = model("7")
    Path("vocabulary.json").write_text(json.dumps({n: f"<{n}>" for n in range(1, 150)}))
    await convert(source, "own.gguf", tokenizer="vocabulary.json")
    assert "vocabulary of its own" in (await convert("own.gguf", "own.pth")).warnings[0]
    await convert(source, "usual.gguf")
    assert (await convert("usual.gguf", "usual.pth")).warnings == []


@pytest.mark.parametrize(
    ("version", "name", "options", "reason"),
    [
        ("4", "out.gguf", {}, "is RWKV-4, and the format gguf holds only RWKV-6 and 7"),
        ("7a", "out", {"to": "fla"}, "is RWKV-7a"),
        ("6", "out.bin", {"to": "rwkv7c"}, "holds only RWKV-7 and 7a"),
        ("7", "out.gguf", {"state": "state.pth"}, "no place for a tuned state"),
        ("7", "out.gguf", {"tokenizer": "world"}, "this model has a vocabulary of 150"),
        ("7", "out.st", {"dtype": "bf16"}, "written as f16, not as bf16"),
        ("7", "out.gguf", {"quant": "nf4"}, "`quant` is for the format saved"),
        ("7", "out.bin", {}, "does not say which format"),
        ("7", "out.st", {"to": "onnx"}, "`to` is one of"),
        ("7", "out.st", {"hf": True}, "legacy LLaMA"),
        ("7", "out.st", {"overwrite": "no"}, "true or false"),
        ("7", "", {}, "output is a path"),
    ],
)
async def test_refusals(version, name, options, reason):
    _, source = model(version)
    save_pth(adapters.random_state(), "state.pth")
    with pytest.raises(OptionError, match=reason):
        await convert(source, name, **options)
    assert files_here() == ["model.pth", "state.pth"]


async def test_memory_does_not_grow_with_a_tensor():
    weights = random_weights("7", layers=1, vocab=256)
    table = np.tile(weights["emb.weight"], (2560, 1))  # 84 MB in bf16, and twice that in f32
    source = save_safetensors(weights | {"emb.weight": table}, "in.safetensors")
    tracemalloc.start()
    try:
        await convert(source, "out.st")
        await convert(source, "out.pth", dtype="f32")
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()


def test_the_engine_starts_without_the_converter_and_converts_without_torch():
    script = """
import asyncio, sys, rwkv_web
assert not [name for name in sys.modules if name.startswith("rwkv_web.convert.")]
asyncio.run(rwkv_web.convert(sys.argv[1], "out.pth"))
assert "torch" not in sys.modules and callable(rwkv_web.convert)
"""
    subprocess.run([sys.executable, "-c", script, model("7")[1]], check=True, env=ENVIRONMENT)
