"""Offsets past 2 and 4 GiB."""

import tracemalloc

import numpy as np
import pytest

from rwkv_web.formats import open_container
from rwkv_web.sources import open_sources
from tests.formats.large_files import COLS, LAST, MARKED_ROWS, ROWS, WRITERS


@pytest.mark.parametrize("save", WRITERS)
async def test_tensors_past_2_and_4_gib_are_read_by_slices(tmp_path, save):
    path = tmp_path / "large"
    with path.open("wb") as file:
        save(file)
    (source,) = await open_sources(path)
    tracemalloc.start()
    try:
        tensors = (await open_container(source)).tensors
        assert tensors["huge"].shape == (ROWS, COLS)
        for row in MARKED_ROWS:
            values = await tensors["huge"].floats(row - 1, row + 1)
            np.testing.assert_array_equal(values, np.full((2, COLS), [[0], [row]]))
        np.testing.assert_array_equal(await tensors["last"].floats(), LAST)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
        source.close()
        path.unlink()
