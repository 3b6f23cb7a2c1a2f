"""No output replaces an input, or another file unasked, however its path is spelt."""

import os
from pathlib import Path

import pytest

import rwkv_web
from rwkv_web import FileError, convert
from rwkv_web.sources import local
from tests.convert.helpers import files_here, model
from tests.formats import writers
from tests.support import adapters
from tests.support.weights import save_pth

pytestmark = pytest.mark.quick


def contents_here():
    return {name: Path(name).read_bytes() for name in files_here() if Path(name).is_file()}


def symlink(name, target):
    try:
        Path(name).symlink_to(target)
    except OSError:
        pytest.skip("this account may not make symbolic links")


async def assert_refused(source, output, **options):
    names, contents = files_here(), contents_here()
    for overwrite in (False, True):
        with pytest.raises(FileError, match="is an input"):
            await convert(source, output, overwrite=overwrite, **options)
    assert (files_here(), contents_here()) == (names, contents)


@pytest.mark.parametrize(
    "name", ["model.pth", "./model.pth", "new/../model.pth", "a/b/../../lora.pth", "state.pth"]
)
async def test_no_spelling_hides_an_input(name):
    weights, source = model("7")
    save_pth(adapters.keyed(adapters.random_pairs(weights)), "lora.pth")
    save_pth(adapters.random_state(), "state.pth")
    await assert_refused(source, name, lora=[{"source": "lora.pth", "alpha": 1}], state="state.pth")


async def test_no_link_hides_an_input():
    _, source = model("7")
    os.link(source, "hard.pth")
    await assert_refused(source, "hard.pth")
    symlink("soft.pth", source)
    symlink("here", Path.cwd())
    await assert_refused(source, "soft.pth")
    await assert_refused("soft.pth", source)
    await assert_refused(source, "here/new/../model.pth")


async def test_the_files_of_a_folder_and_the_shards_of_an_index_are_inputs():
    weights, source = model("7")
    await convert(source, "fla", to="fla")
    await assert_refused("fla", "new/../fla", to="fla")
    await convert("fla", "fla/beside.st")  # a new file may join them

    Path("shards").mkdir()
    writers.save_shards(weights, Path("shards"))
    shard = max(Path("shards").glob("*.safetensors"))
    await assert_refused("shards/model.safetensors.index.json", shard)


async def test_a_file_beside_the_output_does_not_replace_an_input():
    _, source = model("7")
    await convert(source, "first.bin", to="rwkv7c", write_tokenizer=True)
    Path("first.tokenizer.bin").rename("out.tokenizer.bin")
    options = {"to": "rwkv7c", "write_tokenizer": True, "tokenizer": "out.tokenizer.bin"}
    await assert_refused(source, "out.bin", **options)


async def test_no_spelling_hides_an_existing_file():
    _, source = model("7")
    Path("mine.st").write_text("mine")
    with pytest.raises(FileError, match="exists already") as refusal:
        await convert(source, "new/../mine.st")
    assert refusal.value.reason == "exists"
    assert (files_here(), Path("mine.st").read_text()) == (["mine.st", "model.pth"], "mine")


async def test_a_file_that_appears_meanwhile_is_not_replaced():
    _, source = model("7")
    with pytest.raises(FileError, match="exists already"):
        await convert(source, "out.st", on_progress=lambda *_: Path("out.st").write_text("mine"))
    assert (files_here(), Path("out.st").read_text()) == (["model.pth", "out.st"], "mine")


async def test_a_loaded_model_can_be_replaced_on_windows(monkeypatch):
    """Windows replaces no file that is open, so there the engine holds none open."""
    monkeypatch.setattr(local, "HOLD_FILES_OPEN", False)
    opened = []
    open_file = Path.open

    def recording_open(path, *arguments, **options):
        opened.append(open_file(path, *arguments, **options))
        return opened[-1]

    monkeypatch.setattr(Path, "open", recording_open)
    weights, source = model("7")
    _, other = model("7", name="other.pth", layers=3)
    lora = save_pth(adapters.keyed(adapters.random_pairs(weights)), "lora.pth")
    async with await rwkv_web.load(source, backend="cpu") as engine:
        before = await engine.logits([1])
        assert opened and all(file.closed for file in opened)
        await convert(other, source, overwrite=True)
        with pytest.raises(FileError, match="has changed since it was opened"):
            await engine.set_lora([{"source": lora, "alpha": 1}])
        assert (await engine.logits([1]) == before).all()
