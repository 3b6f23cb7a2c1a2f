"""The reader of PyTorch's files."""

import argparse
import datetime
import enum
import io
import pickle
import re
import sys
import zipfile
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.sources import MemorySource

FORMS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def rezipped(data, change=lambda name, content: content, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return file.getvalue()


def with_pickle(content):
    return rezipped(saved({}), lambda name, old: content if name.endswith(".pkl") else old)


async def opened(data):
    return await open_container(MemorySource(data, "model.pth"))


@FORMS
@pytest.mark.parametrize("protocol", [2, 4])
async def test_views_and_mixed_types_read_as_in_torch(zipped, protocol):
    torch.manual_seed(0)
    shared, cube = torch.randn(6, 10).bfloat16(), torch.randn(3, 4, 5).half()
    tensors = OrderedDict(
        whole=shared,
        row=shared[4:5],
        transposed=shared.T,
        window=shared[1:5:2, 3:9],
        column=shared[:, 7],
        permuted=cube.permute(2, 0, 1),
        expanded=torch.randn(1, 4).expand(3, 4),
        parameter=torch.nn.Parameter(torch.randn(2, 3)),
        double=torch.randn(3, dtype=torch.float64),
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 4),
    )
    tensors._metadata = {"": {"version": 1}}
    container = await opened(saved(tensors, zipped, pickle_protocol=protocol))
    assert container.format == ("torch" if zipped else "torch-legacy")
    assert list(container.tensors) == list(tensors)
    for name, tensor in tensors.items():
        values = await container.tensors[name].floats()
        np.testing.assert_array_equal(values, tensor.detach().float().numpy(), strict=True)
    assert container.tensors["window"].dtype.name == "BF16"


async def test_a_transposed_view_turns_back_without_a_copy():
    base = torch.randn(4, 6)
    tensor = (await opened(saved({"w": base.T}))).tensors["w"]
    assert tensor.T is tensor.T
    np.testing.assert_array_equal(await tensor.T.floats(), base.numpy())


@FORMS
@pytest.mark.parametrize("key", ["state_dict", "module", "model", "model_state_dict"])
async def test_a_trainers_checkpoint_gives_its_weights(zipped, key):
    trainer = {
        "epoch": 3,
        key: {"w": torch.ones(2), "steps": torch.tensor([7])},
        "optimizer": [{"state": {0: {"average": torch.zeros(2)}}, "betas": (0.9, 0.99)}],
        "other": [torch.device("cpu"), torch.Size([2]), torch.bfloat16, {1, 2}, b"\xff", 1 << 70],
    }
    tensors = (await opened(saved(trainer, zipped))).tensors
    assert {name: tensor.dtype.name for name, tensor in tensors.items()} == {
        "w": "F32",
        "steps": "I64",
    }


@FORMS
async def test_weights_are_found_under_any_key(zipped):
    names, settings = ["emb.weight", "blocks.0.w"], argparse.Namespace(lr=1)
    weights, average = ({name: torch.full([2], x) for name in names} for x in (1.0, 2.0))
    for whole, elsewhere in [
        ({"args": settings, "loss": torch.ones(()), "net": weights}, []),
        ((settings, weights, 3), []),
        ({"optimizer": {"average": average}, "run": {"weights": weights}}, []),
        ({"net": weights, "ema": average}, [f"ema/{name}" for name in names]),
    ]:
        container = await opened(saved(whole, zipped))
        assert (list(container.tensors), container.elsewhere) == (names, elsewhere)
        np.testing.assert_array_equal(await container.tensors["blocks.0.w"].floats(), [1, 1])


async def test_newer_element_types_are_listed():
    tensors = (await opened(saved({"w": torch.zeros(2, 3).to(torch.float8_e4m3fn)}))).tensors
    assert (tensors["w"].shape, tensors["w"].dtype.name) == ((2, 3), "F8_E4M3")


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("form", ["zip", "legacy", "bare"])
@pytest.mark.parametrize("protocol", [2, 4])
async def test_a_pickle_never_runs_code(tmp_path, form, protocol):
    value = {"w": Touch(tmp_path / "touched")}
    data = saved(value, form == "zip", pickle_protocol=protocol)
    with pytest.raises(FileError, match=r"asks for '_?io\.open'"):
        await opened(pickle.dumps(value, protocol) if form == "bare" else data)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (argparse.Namespace(), "argparse.Namespace"),
        (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear"),
        (torch.load, "torch.serialization.load"),
    ],
)
@FORMS
async def test_a_pickle_with_no_weights_is_refused_with_the_name_it_asked_for(value, name, zipped):
    for whole in (value, {"other": value}, {"model": value, "epoch": 1}):
        with pytest.raises(FileError, match=f"asks for '{name}'"):
            await opened(saved(whole, zipped))


class Colour(enum.Enum):
    RED = 1


class Settings(dict):
    pass


@FORMS
@pytest.mark.parametrize("protocol", [2, 4, 5])
async def test_objects_beside_the_weights_are_inert(zipped, protocol, tmp_path):
    circle = argparse.Namespace(path=Path("data"), dtype=torch.bfloat16, colour=Colour.RED)
    circle.own = (circle, [circle])
    objects = {
        "hyper_parameters": circle,
        "numbers": [np.float64(1), np.int32(2), 1j, Decimal(1), 1 << 3000, range(3), bytearray(2)],
        "rng_state": np.random.RandomState(0).get_state(),
        "tables": [defaultdict(list, {(1, 2): [3]}), Counter("ab"), deque([1]), frozenset([1])],
        "model": Settings(n_layer=2),
        "when": datetime.datetime.now(datetime.UTC),
        "callables": [partial(print, 1), re.compile("a"), torch.load, Touch(tmp_path / "touched")],
    }
    weights = {"w": torch.arange(3.0), "tagged": torch.ones(2)}
    weights["tagged"].note = Path("a")
    for whole in (
        objects | weights,
        objects | {"state_dict": weights},
        defaultdict(list, weights),
        Settings(objects, state_dict=Settings(weights)),
    ):
        container = await opened(saved(whole, zipped, pickle_protocol=protocol))
        assert (list(container.tensors), container.elsewhere) == (list(weights), [])
        np.testing.assert_array_equal(await container.tensors["w"].floats(), [0, 1, 2])
    assert not (tmp_path / "touched").exists()


async def test_a_module_that_a_pickle_names_is_not_imported():
    content = b"\x80\x02}X\x01\0\0\0xcthis\ns\n)Rs."
    with pytest.raises(FileError, match=r"asks for 'this\.s'"):
        await opened(with_pickle(content))
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "make", [lambda: np.ones(4), lambda: torch.ones(4).to_sparse(), lambda: torch.ones(4) * 1j]
)
async def test_a_weight_that_is_no_plain_tensor_is_refused_by_name(make):
    with pytest.raises(FileError, match=r"where the tensor att\.time_state should be"):
        await opened(saved({"w": torch.ones(1), "att.time_state": make()}))


async def test_tensors_outside_the_state_dict_are_named():
    weights = {"w": torch.ones(2)}
    trainer = {
        "state_dict": weights,
        "again": dict(weights),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(2)}}}],
        "best": torch.tensor(0.5),
        "lora": {"key.lora_A": torch.ones(2)},
        "prefix": argparse.Namespace(by_layer={0: torch.ones(2)}),
    }
    assert (await opened(saved(trainer))).elsewhere == ["lora/key.lora_A", "prefix/by_layer/0"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x80\x02X\xff\xff\xff\x7fabc", "impossible"),
        (b"\x80\x02" + b"h\x05.", "cannot be read"),
        (b"\x80\x02]" + b"Na" * 100_000 + b".", "over the limit"),
        (b"\x80\x02].", "no named tensors"),
    ],
    ids=["length", "memo", "steps", "list"],
)
async def test_a_bad_pickle_is_explained(monkeypatch, content, message):
    monkeypatch.setattr("rwkv_web.formats.readers.torch.unpickler.MAX_PICKLE_STEPS", 50_000)
    with pytest.raises(FileError, match=message):
        await opened(with_pickle(content))


async def test_a_pickles_numbers_and_nesting_cost_nothing():
    far_memo = b"\x80\x02}r\xff\xff\xff\x7f."
    doubling_key = b"\x80\x02})" + b"q\x00h\x00\x86" * 200 + b"Ns."
    for content in (far_memo, doubling_key):
        assert (await opened(with_pickle(content))).tensors == {}


async def test_damaged_archives_are_explained():
    data = saved({"w": torch.ones(100)})
    damage = {
        "data of tensor 'w' is missing": lambda n, old: None if n.endswith("data/0") else old,
        "tensor 'w' run past its data": lambda n, old: old[:-4] if n.endswith("data/0") else old,
        "big-endian": lambda n, old: b"big" if n.endswith("byteorder") else old,
        "zip archive but not a PyTorch": lambda n, old: None if n.endswith(".pkl") else old,
    }
    for message, change in damage.items():
        with pytest.raises(FileError, match=message):
            await opened(rezipped(data, change))
    with pytest.raises(FileError, match="compressed"):
        await opened(rezipped(data, compression=zipfile.ZIP_DEFLATED))


@FORMS
async def test_a_pickle_longer_than_the_read_ahead(zipped):
    tensors = {
        f"{'long name ' * 10}{index}": torch.full((1,), index * 1.0) for index in range(1500)
    }
    container = await opened(saved(tensors, zipped))
    assert await container.tensors[next(reversed(tensors))].floats() == [1499]
