"""The cpu back end in native Python."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rwkv_web
from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.cpu import backend as cpu
from rwkv_web.backends.cpu.backend import CpuBackend
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.backends.cpu.wasm.heap import Heap
from rwkv_web.backends.cpu.wasm.host import MAX_PAGES
from rwkv_web.backends.cpu.wasm.kernels import WasmKernels
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.errors import OptionError
from rwkv_web.models.hooks import with_hooks
from rwkv_web.models.model import build_model
from rwkv_web.models.weights import Weights
from tests.support.cpu_kernels import logits_of, opened
from tests.support.kernels import awkward_weights
from tests.support.running import distance
from tests.support.weights import random_weights, save_safetensors


async def test_numpy_decodes_each_matrix_once_through_reloads_and_more_slots():
    checkpoint = checkpoint_of(awkward_weights("7", 40, 8))
    loading = with_hooks(build_model(checkpoint), []), Weights(checkpoint), lambda *_: None
    step = Step(np.array([1], np.uint32), [Run(0, 0, 1)], [0], frozenset(["logits"]))
    backend = CpuBackend(NumpyKernels())
    with mock.patch.object(PackedMatrix, "floats", autospec=True) as floats:
        floats.side_effect = lambda matrix: matrix.take(slice(None))
        await backend.load(*loading)
        await backend.step(step)
        at_first = floats.call_count
        for change in (backend.reserve(4), backend.load(*loading)):
            await change
            await backend.step(step)
    assert floats.call_count == at_first > 10


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Worth three threads."""
    weights = random_weights("7", width=512, head_size=64, vocab=256)
    return save_safetensors(weights, tmp_path_factory.mktemp("wide") / "wide.safetensors")


def helpers():
    return {thread for thread in threading.enumerate() if thread.name == "rwkv-web"}


@pytest.mark.parametrize(("asked", "threads"), [("1", 1), (" 2 ", 2), ("500", 3)])
async def test_threads_follow_the_setting_and_end_with_the_engine(
    wide_model, monkeypatch, asked, threads
):
    monkeypatch.setenv("RWKV_WEB_THREADS", asked)
    before = helpers()
    async with await rwkv_web.load(wide_model, backend="cpu") as engine:
        started = helpers() - before
        assert (await engine.diagnostics())["threads"] == threads == len(started) + 1
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()


async def test_a_failed_load_ends_its_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("RWKV_WEB_THREADS", "2")
    weights = random_weights("7", width=512, head_size=64, vocab=256)
    weights["head.weight"][5, 5] = np.nan
    before = helpers()
    with pytest.raises(rwkv_web.FileError) as raised:  # its traceback holds the load's variables
        await rwkv_web.load(save_safetensors(weights, tmp_path / "nan.st", "f32"), backend="cpu")
    for thread in helpers() - before:
        thread.join(30)
        assert not thread.is_alive(), raised


@pytest.mark.parametrize("asked", ["0", "-1", "two", "1.5"])
async def test_a_bad_number_of_threads_is_refused(monkeypatch, asked):
    monkeypatch.setenv("RWKV_WEB_THREADS", asked)
    with pytest.raises(OptionError, match="RWKV_WEB_THREADS is a number from 1 up"):
        await rwkv_web.load(backend="cpu")


async def test_the_work_gets_done_when_every_helper_is_missing():
    """As in a forked process, or when other programs hold the cores."""
    with mock.patch("threading.Thread"):
        deserted = await opened(threads=4)
    assert np.array_equal(await logits_of(deserted, "7"), await logits_of(await opened(), "7"))


@pytest.mark.parametrize("threads", [1, 4, 8])
async def test_the_work_is_counted_as_it_divides(threads):
    library = await opened(threads=threads)
    await logits_of(library, "7")
    every, busiest = library.tally()
    assert 0.7 * threads < every / busiest <= threads


@pytest.mark.parametrize(
    ("before", "kernels", "cause"),
    [
        ("", "WebAssembly relaxed SIMD, 2 threads", None),
        ("sys.modules['wasmtime'] = None", "NumPy", "wasmtime cannot be imported"),
        (
            "import resource; resource.setrlimit(resource.RLIMIT_AS, (3 << 30,) * 2)",
            "NumPy",
            "wasmtime could not start them",
        ),
    ],
    ids=["with wasmtime", "without it", "with few addresses"],
)
def test_a_program_runs_and_ends_without_closing_its_engine(wide_model, before, kernels, cause):
    program = f"""import asyncio, sys, rwkv_web; {before}
async def main():
    global engine
    engine = await rwkv_web.load(sys.argv[1], backend="cpu")
    print(engine.info.device, len(await engine.logits([1, 2, 3])))
asyncio.run(main())"""
    env = os.environ | {"RWKV_WEB_THREADS": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program, wide_model]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, f"{kernels} 256\n")
    if cause:
        assert "LoadWarning: This model runs on NumPy" in done.stderr and cause in done.stderr
    else:
        assert done.stderr == ""


@pytest.mark.quick
async def test_numpy_takes_a_model_that_outgrows_the_kernels_memory(wide_model, monkeypatch):
    async with await rwkv_web.load(wide_model, backend="cpu") as engine:
        expected = await engine.logits([1, 2, 3])
        assert engine.info.warnings == []
    monkeypatch.setattr(cpu, "WASM_WEIGHT_BYTES", 1000)
    with pytest.warns(rwkv_web.LoadWarning, match="runs on NumPy.*kernels hold at most") as issued:
        engine = await rwkv_web.load(wide_model, backend="cpu")
    async with engine:
        assert engine.info.device == "NumPy"
        assert engine.info.warnings == [str(each.message) for each in issued]
        assert distance(await engine.logits([1, 2, 3]), expected) < 1e-5


async def test_numpy_takes_over_when_new_matrices_do_not_fit_beside_the_old():
    checkpoint = checkpoint_of(awkward_weights("7", 40, 8))
    model, weights = with_hooks(build_model(checkpoint), []), Weights(checkpoint)
    other = replace(weights, checkpoint=checkpoint_of(awkward_weights("7", 40, 8)))
    step = Step(np.array([1], np.uint32), [Run(0, 0, 1)], [0], frozenset(["logits"]))
    backend = CpuBackend()
    await backend.load(model, weights, lambda *_: None)
    expected = (await backend.step(step)).logits
    with mock.patch.object(Heap, "empty", side_effect=MemoryError):
        await backend.load(model, other, lambda *_: None)
    assert backend.diagnostics()["kernels"] == "NumPy"
    assert "do not fit beside the old ones" in backend.warnings[0]
    assert distance((await backend.step(step)).logits, expected) < 1e-5


async def test_a_change_of_adapters_that_falls_back_on_numpy_says_so(wide_model, tmp_path):
    pair = {"lora_A": np.ones((2, 512), np.float32), "lora_B": np.ones((512, 2), np.float32)}
    lora = save_safetensors(
        {f"blocks.0.att.key.{n}": x for n, x in pair.items()}, tmp_path / "lora.safetensors"
    )
    async with await rwkv_web.load(wide_model, backend="cpu") as engine:
        with (
            mock.patch.object(Heap, "empty", side_effect=MemoryError),
            pytest.warns(rwkv_web.LoadWarning, match="runs on NumPy.*do not fit"),
        ):
            await engine.set_lora([{"source": lora, "alpha": 2}])
        assert engine.info.device == "NumPy" and "runs on NumPy" in engine.info.warnings[-1]


async def test_the_kernels_pack_no_matrix_again_and_their_memory_stays_level():
    checkpoint, library = checkpoint_of(awkward_weights("7", 40, 8)), await opened()
    loading = with_hooks(build_model(checkpoint), []), Weights(checkpoint), lambda *_: None
    backend, sizes = CpuBackend(WasmKernels(library)), []
    await backend.load(*loading)
    with mock.patch.object(WasmKernels, "load_matrix", side_effect=AssertionError):
        for _ in range(30):
            await backend.reserve(4)
            await backend.load(*loading)
            sizes.append(library.heap.nbytes)
    assert sizes[-1] == sizes[2]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 700 << 20)), max_size=40))
def test_arrays_never_overlap_and_all_their_room_comes_back(changes):
    heap, arrays = Heap(mock.Mock(max_pages=MAX_PAGES)), {}
    for place, size in changes:
        with suppress(MemoryError):
            arrays[place] = heap.empty((size,), np.uint8)
        spans = sorted((each.address, each.address + each.nbytes) for each in arrays.values())
        edges = [edge for span in spans for edge in span]
        assert edges == sorted(edges) and max(edges) < heap.nbytes <= 1 << 32
    arrays.clear()
    assert heap.empty((4090 << 20,), np.uint8).address == 2 << 20
    with pytest.raises(MemoryError):
        heap.empty((4 << 30,), np.uint8)
