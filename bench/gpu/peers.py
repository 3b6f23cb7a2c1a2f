"""The kernel tests, then native WebGPU beside web-rwkv-py and the device's copy rate.

RWKV-6 is what both engines run. web-rwkv-py reads no GGUF, so it meets Q8_0 with its int8 and
Q4_K_M with its NF4. RWKV-7 follows alone, with the time of each kernel and of each choice of shape.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import rwkv_web
from bench.support.figures import beside, in_turn, spread
from bench.support.models import SHAPES, repeating_weights
from rwkv_web.backends.webgpu.calibration import default_shapes, trials
from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.cli.commands.bench import profile_lines
from rwkv_web.formats.dtypes import WEIGHT_TYPES
from tests.support.kernels import random_blocks
from tests.support.running import distance, some_tokens
from tests.support.weights import save_safetensors

KERNEL_TESTS = ["tests/backends/test_kernels.py", "tests/models/test_gpu_shapes.py"]
PEER_QUANTS = {"F16": None, "Q8_0": "quant", "Q4_K_M": "quant_nf4"}
PROMPT_TOKENS = 128
TOLERANCE = 1e-3  # from the cpu back end
REFEREED_TOKENS = 4
TARGETS = "Targets on a GPU: 1.5x web-rwkv-py, and 70% of the copy rate at 1.5B in F16."

Files = dict[str, Path]  # one model in each type
Sample = tuple[float, np.ndarray]  # seconds, and the logits after each step


def run(rounds: int, size: str | None = None) -> None:
    started = time.perf_counter()
    tests = [sys.executable, "-m", "pytest", "-q", "--full", "-k", "not outside", *KERNEL_TESTS]
    wrong = subprocess.run(tests, cwd=Path(__file__).parents[2], check=False).returncode
    with asyncio.Runner() as loop:
        device = loop.run(open_device())
        note = " (software, not a GPU)" if device.software else ""
        print(f"{device.name}{note}. {TARGETS}")
        reply_tokens = 8 if device.software else 64
        default_sizes = ["0.1B"] if device.software else ["0.1B", "1.5B"]
        sizes = [size] if size else default_sizes
        for each in sizes:
            for model, measure in [("6", _beside_peer), ("7", _alone)]:
                with tempfile.TemporaryDirectory() as folder:
                    files = loop.run(_files(model, each, Path(folder)))
                    measure(loop, files, each, reply_tokens, rounds)
    print(f"\nAll this took {time.perf_counter() - started:.0f} s.")
    if wrong:
        sys.exit("The kernel tests failed on this device, so its figures prove nothing.")


def _beside_peer(loop: asyncio.Runner, files: Files, size: str, count: int, rounds: int) -> None:
    import web_rwkv_py

    # Decoding starts from an empty state. On lavapipe, web-rwkv-py's state after a step of
    # several tokens is wrong: its next logits are 40% off the official package's.
    works = {
        "decode": [[token] for token in some_tokens(count, 65_000, seed=1)],
        "prefill": [some_tokens(PROMPT_TOKENS, 65_000)],
    }
    for kind, quant in PEER_QUANTS.items():
        print(f"\nRWKV-6 {size} {kind}, beside web-rwkv-py {version('web-rwkv-py')}", flush=True)
        layers = {"quant": 0, "quant_nf4": 0} | ({quant: SHAPES[size]["layers"]} if quant else {})
        theirs = web_rwkv_py.Model(str(files["F16"]), **layers)
        ours = loop.run(rwkv_web.load(files[kind], backend="webgpu"))
        for work, steps in works.items():
            sides = {
                "rwkv-web": lambda ours=ours, steps=steps: loop.run(_our_run(ours, steps)),
                "web-rwkv-py": partial(_their_run, theirs, steps),
            }
            taken, tokens = in_turn(sides, rounds), sum(map(len, steps))
            rates = {name: [tokens / seconds for seconds, _ in taken[name]] for name in taken}
            print(beside(f"{work}, tokens/s", rates), flush=True)
            if kind == "F16" and work == "decode":
                loop.run(_referee(files[kind], steps, taken))
        loop.run(ours.dispose())
        del theirs, sides


def _alone(loop: asyncio.Runner, files: Files, size: str, count: int, rounds: int) -> None:
    for kind in PEER_QUANTS:
        print(f"\nRWKV-7 {size} {kind}", flush=True)
        engine = loop.run(rwkv_web.load(files[kind], backend="webgpu"))
        found = loop.run(engine.benchmark(PROMPT_TOKENS, count, rounds, profile=True))
        searched = loop.run(_every_choice(engine))
        loop.run(engine.dispose())
        for work in ("decode", "prefill"):
            figure = getattr(found, f"{work}_tokens_per_s")
            print(f"{work}, tokens/s: {spread([figure.low, figure.median, figure.high])}")
        share, copied = found.read_bytes_per_s / found.copy_bytes_per_s, found.copy_bytes_per_s
        print(f"decoding reads {share:.0%} of the copy rate of {copied / 1e9:.0f} GB/s")
        assert found.profile
        print(*profile_lines(found.profile), *searched, sep="\n", flush=True)


async def _every_choice(engine: rwkv_web.Engine) -> list[str]:
    """The whole search, for which a load may not have had time."""
    loaded, times = engine.loaded.runner.backend.inference, defaultdict(list)
    shapes = default_shapes(loaded.device)
    executor = GpuExecutor(loaded.device, loaded.fused, loaded.weights, shapes, loaded.capacity)
    async for trial in trials(executor):
        times[trial.field].append(f"{1000 * trial.seconds:.3f}")
    executor.free()
    return [f"choices for {field}, ms: {', '.join(each)}" for field, each in times.items()]


async def _our_run(engine: rwkv_web.Engine, steps: list[list[int]]) -> Sample:
    async with engine.loaded.runner.sequence() as sequence:
        started = time.perf_counter()
        logits = [await sequence.predict(step) for step in steps]
        return time.perf_counter() - started, np.array(logits)


def _their_run(model: Any, steps: list[list[int]]) -> Sample:
    model.clear_state()
    started = time.perf_counter()
    logits = [model.run(step) for step in steps]
    return time.perf_counter() - started, np.array(logits)


async def _referee(path: Path, steps: list[list[int]], taken: dict[str, list[Sample]]) -> None:
    """web-rwkv keeps activations as f16, so the two sides cannot judge each other."""
    async with await rwkv_web.load(path, backend="cpu") as engine:
        _, expected = await _our_run(engine, steps[:REFEREED_TOKENS])
    errors = {name: distance(e[-1][1][:REFEREED_TOKENS], expected) for name, e in taken.items()}
    print("  logits, from the cpu back end's:", *(f"{n} {e:.1e}" for n, e in errors.items()))
    if not errors["rwkv-web"] < TOLERANCE:
        sys.exit("Our logits are wrong on this device.")


async def _files(model: str, size: str, folder: Path) -> Files:
    source = save_safetensors(repeating_weights(model, size), folder / "m.safetensors", "f16")
    files = {"F16": folder / "m.st", "Q8_0": folder / "q8.gguf", "Q4_K_M": folder / "q4.gguf"}
    await rwkv_web.convert(source, files["F16"])
    await rwkv_web.convert(source, files["Q8_0"], dtype="q8_0")
    source.unlink()
    _write_q4_k_m(files["Q8_0"], files["Q4_K_M"])
    return files


def _write_q4_k_m(q8_0: Path, path: Path) -> None:
    """With llama.cpp's mix of types. We have no K quantiser, so the blocks are random."""
    reader, random = gguf.GGUFReader(q8_0), np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.", "tokenizer.")):
            writer.add_key_value(key, field.contents(), field.types[0])
    for tensor in reader.tensors:
        data, name = tensor.data, tensor.tensor_type.name
        if name == "Q8_0":
            name = "Q6_K" if tensor.name == "output.weight" else "Q4_K"
            name = "Q5_0" if tensor.shape[0] % 256 else name
            rows = random_blocks(WEIGHT_TYPES[name], (16, int(tensor.shape[0])), random).reshape(
                16, -1
            )
            data = np.resize(rows, (len(data), rows.shape[1]))
        writer.add_tensor(tensor.name, data, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
