"""Paths, folders and bytes as sources."""

import os

import pytest

from rwkv_web.errors import FileError, OptionError
from rwkv_web.sources import MemorySource, open_sources


async def test_every_kind_of_input_reads_alike(tmp_path):
    data = bytes(range(200))
    path = tmp_path / "a b.bin"
    path.write_bytes(data)
    sources = await open_sources([path, str(path), data, bytearray(data), [MemorySource(data)]])
    assert [source.name for source in sources[:2]] == ["a b.bin"] * 2
    for source in sources:
        assert source.size == 200
        assert bytes(await source.read(190, 10)) == data[190:]
        assert bytes(await source.read(200, 0)) == b""
        with pytest.raises(FileError, match="cut off"):
            await source.read(191, 10)
        with pytest.raises(FileError, match="impossible"):
            await source.read(-1, 10)
        source.close()
        source.close()


async def test_a_folder_gives_its_visible_files(tmp_path):
    for name in ("b", "a", ".DS_Store"):
        (tmp_path / name).write_text(name)
    (tmp_path / "inner").mkdir()
    assert [source.name for source in await open_sources(tmp_path)] == ["a", "b"]


async def test_a_sibling_never_lies_outside_the_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("secret", "inner/a", "inner/b"):
        (tmp_path / name).write_text(name)
    (source,) = await open_sources(tmp_path / "inner/a")
    assert (await source.sibling("b")).name == "b"
    for name in ("../secret", str(tmp_path / "secret"), "c", "..", "", "a\0", "x" * 5000):
        assert await source.sibling(name) is None


async def test_what_cannot_be_opened_is_explained(tmp_path):
    with pytest.raises(FileError, match=r"no file or folder at .*lost\.pth"):
        await open_sources(tmp_path / "lost.pth")
    with pytest.raises(FileError, match="holds no files"):
        await open_sources(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileError, match="pipe or a device"):
        await open_sources(tmp_path / "pipe")
    for what in (None, 3, "", []):
        with pytest.raises(OptionError):
            await open_sources(what)


async def test_a_file_that_shrinks_is_not_read_as_garbage(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(bytes(100))
    (source,) = await open_sources(path)
    path.write_bytes(bytes(50))
    with pytest.raises(FileError, match="has changed"):
        await source.read(0, 100)
    source.close()


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_file_that_is_written_again_is_not_read_as_the_old_one(tmp_path, is_open):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    os.utime(path, (1, 1))
    (source,) = await open_sources(path)
    if is_open:
        await source.read(0, 1)
    path.write_bytes(b"new")  # in place, as torch.save does it
    with pytest.raises(FileError, match="has changed"):
        await source.read(1, 2)
    source.close()
