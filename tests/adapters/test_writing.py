"""The safetensors writer, read back by the safetensors package, and the sinks."""

import io

import numpy as np
import pytest
from safetensors import safe_open

from rwkv_web import FileError, OptionError
from rwkv_web.formats import Tensor
from rwkv_web.formats.writers import safetensors as safetensors_writer
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.sources.sinks import file_sink, open_sink


async def test_the_safetensors_package_reads_what_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(safetensors_writer, "SLICE_BYTES", 40)
    values = np.arange(105, dtype=np.float32).reshape(3, 5, 7)
    arrays = {"odd": values.astype(np.float16), "scalar": np.array(2.5), "empty": np.zeros((0, 4))}
    tensors = {name: Tensor.of(array) for name, array in arrays.items()}
    tensors |= {"turned": Tensor.of(values).T, "scaled é": tensors["odd"].scaled(4)}
    arrays |= {"turned": values.swapaxes(1, 2), "scaled é": 4 * values}
    path, seen = tmp_path / "new" / "out.safetensors", []

    with file_sink(path) as sink:
        size = await write_safetensors(sink, tensors, {"a": "b"}, lambda *now: seen.append(now))

    assert seen[-1][1:] == (size, size) == (path.stat().st_size,) * 2
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"a": "b"}
        assert file.get_tensor("odd").dtype == np.float16
        for name, array in arrays.items():
            np.testing.assert_array_equal(file.get_tensor(name), array)


async def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model.st"
    path.write_bytes(b"old")
    with pytest.raises(FileError, match="exists already"), file_sink(path):
        pass
    with pytest.raises(KeyboardInterrupt), file_sink(path, overwrite=True) as sink:
        await sink.write(b"new")
        assert sink.temporary.read_bytes() == b"new"
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_what_cannot_be_written_to_is_refused(tmp_path):
    with pytest.raises(FileError, match="is a folder"), open_sink(tmp_path):
        pass
    for target in ("", None, io.BytesIO()):
        with pytest.raises(OptionError, match="async write"), open_sink(target):
            pass
