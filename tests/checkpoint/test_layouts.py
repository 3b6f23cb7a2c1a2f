"""Square matrices are never read the wrong way round without a word.

web-rwkv's converter transposes them and writes only f16. The content and the name must agree.
"""

from dataclasses import replace

import numpy as np
import pytest

import rwkv_web
from rwkv_web import OptionError
from rwkv_web.checkpoint import checkpoint_of, open_checkpoint
from rwkv_web.checkpoint.adapters import open_stack
from rwkv_web.checkpoint.edits import edited
from rwkv_web.checkpoint.tuned_states import open_tuned_state
from rwkv_web.sources import MemorySource
from rwkv_web.sources.source import UNNAMED
from tests.formats.writers import as_web_rwkv, save_plain
from tests.support.adapters import random_state, trained_further
from tests.support.weights import random_weights, save_pth

pytestmark = pytest.mark.quick

MODEL = random_weights("7", width=32, head_size=8, vocab=20, ranks=dict.fromkeys("wavg", 32))
STATE = random_state(heads=4, size=8)
ADAPTER = trained_further(MODEL, r"att\.w[12]")


async def read_model(source, layout):
    return (await open_checkpoint(source, layout)).tensors


async def read_state(source, layout):
    return (await open_tuned_state(source, layout=layout)).tensors


async def read_adapter(source, layout):
    base = replace(checkpoint_of(MODEL), layout=layout)
    stack = await open_stack([{"source": source}], base)
    return {name: edited(base.tensors[name], edits) for name, edits in stack.edits.items()}


KINDS = pytest.mark.parametrize(
    ("read", "tensors"),
    [(read_model, MODEL), (read_state, STATE), (read_adapter, ADAPTER)],
    ids=["model", "state", "adapter"],
)


def file_of(tensors, name, dtype, layout, folder):
    stored = as_web_rwkv(tensors) if layout == "web-rwkv" else tensors
    return MemorySource(save_plain(stored, folder / "file", dtype).read_bytes(), name)


async def assert_right_way_round(got, tensors):
    squares = [name for name in tensors if name.endswith(("time_state", "w1", "w2"))]
    assert squares
    for name in squares:
        np.testing.assert_array_equal(await got[name].floats(), tensors[name])


@KINDS
@pytest.mark.parametrize(
    ("name", "dtype", "layout"),
    [
        ("a.st", np.float16, "web-rwkv"),
        ("A.STATE", np.float16, "web-rwkv"),
        ("a.safetensors", np.float32, "canonical"),
        (UNNAMED, np.float32, "canonical"),
    ],
)
async def test_a_type_and_a_name_that_agree_decide(read, tensors, name, dtype, layout, tmp_path):
    source = file_of(tensors, name, dtype, layout, tmp_path)
    await assert_right_way_round(await read(source, None), tensors)


@KINDS
@pytest.mark.parametrize("layout", ["canonical", "web-rwkv"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("a.safetensors", np.float16), (UNNAMED, np.float16), ("a.st", np.float32)]
)
async def test_otherwise_the_option_must(read, tensors, name, dtype, layout, tmp_path):
    source = file_of(tensors, name, dtype, layout, tmp_path)
    with pytest.raises(OptionError, match="which way round") as refusal:
        await read(source, None)
    assert refusal.value.reason == "layout-needed"
    assert refusal.value.details == {"file": name}
    await assert_right_way_round(await read(source, layout), tensors)


@KINDS
async def test_a_pth_needs_no_option_and_ignores_one(read, tensors, tmp_path):
    source = MemorySource(save_pth(tensors, tmp_path / "a", "f16").read_bytes(), "a.st")
    for layout in (None, "web-rwkv"):
        await assert_right_way_round(await read(source, layout), tensors)


@pytest.mark.parametrize("to", ["st", "safetensors"])
@pytest.mark.parametrize(("read", "tensors"), [(read_model, MODEL), (read_state, STATE)])
async def test_what_our_converter_wrote_opens_under_any_name(read, tensors, to, tmp_path):
    await rwkv_web.convert(save_pth(tensors, tmp_path / "a.pth", "f16"), tmp_path / "b", to=to)
    for name in ("b.st", "b.safetensors", UNNAMED):
        source = MemorySource((tmp_path / "b").read_bytes(), name)
        await assert_right_way_round(await read(source, None), tensors)


async def test_a_model_with_a_config_is_a_plain_copy(tmp_path):
    source = file_of(MODEL, "model.safetensors", np.float16, "canonical", tmp_path)
    config = MemorySource(b'{"model_type": "rwkv7"}', "config.json")
    await assert_right_way_round(await read_model([source, config], None), MODEL)


async def test_an_unknown_layout_is_refused():
    for read in (read_model, read_state):
        with pytest.raises(OptionError, match="canonical or web-rwkv"):
            await read(b"", "sideways")
