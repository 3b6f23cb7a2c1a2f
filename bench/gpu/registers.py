"""What a GPU's compiler makes of each kernel: registers, shared memory, instructions a weight.

RWKV_WEB_SHADER_STATS is a command that takes WGSL files and prints a heading and then a line for
each: its name, registers, spilled registers, scratch bytes, shared bytes, waves and instructions.
"""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rwkv_web.backends.webgpu.compiler.products import matrix_shader, sum_shader
from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.backends.webgpu.device.base import Device
from rwkv_web.backends.webgpu.shaders.layouts import FORMATS, RowLayout, StripLayout
from rwkv_web.backends.webgpu.shaders.shapes import HARDWARE, HARDWARE_CHOICES, Shape
from rwkv_web.backends.webgpu.shaders.templates import shader
from rwkv_web.backends.webgpu.weights.merging import ENCODER_THREADS, THREADS
from tests.support.kernels import HEAD_SHAPES, TYPES, only
from tests.support.running import running
from tests.support.weights import random_weights

MOST_REGISTERS, MOST_FOR_ONE_TOKEN = 128, 64
# The low-rank matrices stay f16, and share a dispatch with the large ones.
MIXES = ["Q8_0+F16", "Q4_K+F16", "Q4_K+Q6_K+F16", "Q5_K+F16", "INT8+BF16", "NF4+BF16"]
COLUMNS = 4096


class Stats(NamedTuple):
    """What the driver's compiler reports of one kernel."""

    registers: int
    spilled: int
    scratch: int
    shared: int
    waves: int
    instructions: int


def run(rounds: int) -> None:
    _print_tiles()
    command = os.environ.get("RWKV_WEB_SHADER_STATS")
    if not command:
        print("Skipped: RWKV_WEB_SHADER_STATS names no compiler.")
        return
    stats = _compiled(shlex.split(command), asyncio.run(_kernels()))
    print("Type            One token: registers, waves, instructions a weight   Most registers")
    for types in [*FORMATS, *MIXES]:
        one, twice = stats[types, "one", 0], stats.get((types, "twice", 0))
        shape = HARDWARE.one.fitted(_layouts(types))
        weights = 4 * shape.quads * max(each.format.fetched for each in _layouts(types))
        cost = f"{(twice.instructions - one.instructions) / weights:.1f}" if twice else "-"
        most = max(s.registers for k, s in stats.items() if k[0] == types and k[1] != "twice")
        print(f"{types:16}{one.registers:>20}{one.waves:>7}{cost:>23}{most:>17}")

    print("\nKernel and choice, over all types      Most registers   Most shared bytes")
    stats = {key: each for key, each in stats.items() if key[1] != "twice"}
    for field, option in sorted({key[1:] for key in stats}):
        alike = [each for key, each in stats.items() if key[1:] == (field, option)]
        registers, shared = max(s.registers for s in alike), max(s.shared for s in alike)
        print(f"{f'{field} {option}':37}{registers:>16}{shared:>20}")
    missed = [
        key
        for key, each in stats.items()
        if each.spilled + each.scratch
        or each.registers > (MOST_FOR_ONE_TOKEN if key[1:] == ("one", 0) else MOST_REGISTERS)
    ]
    if missed:
        sys.exit(f"These spill, or take too many registers: {missed}")
    print(f"\nNone of {len(stats)} kernels spills or takes over {MOST_REGISTERS} registers.")


def _print_tiles() -> None:
    print("Choice   Rows × tokens   Sums a thread   Multiply-adds a shared read   Splits columns")
    for option, shape in enumerate([HARDWARE.many, *HARDWARE_CHOICES["many"]]):
        tile = f"{shape.group_rows(lanes=1)} × {shape.group_tokens}"
        sums = f"{4 * shape.thread_quads} × {shape.tokens}"
        splits = "yes" if shape.fill else "no"
        print(
            f"many {option:<2}{tile:>15}{sums:>16}{shape.multiply_adds_per_read:>30.1f}{splits:>17}"
        )
    print("A shared read is of four numbers.\n")


Key = tuple[str, str, int]  # the types or the RWKV version, the field of Shapes or kernel, choice


async def _kernels() -> dict[Key, str]:
    device, codes = await open_device(), {}
    for field in ("one", "few", "many", "strips"):
        for option, shape in enumerate([getattr(HARDWARE, field), *HARDWARE_CHOICES[field]]):
            in_strips = [] if shape.kernel == "matvec" else ["F16 strips", "BF16 strips"]
            in_rows = [] if field == "strips" else [*FORMATS, *MIXES]
            for types in in_strips + in_rows:
                codes[types, field, option] = _product(device, shape, types)
                if shape.fill:
                    codes[f"{types} split", field, option] = _product(device, shape, types, True)
                    codes["any", "matmul_sum", option] = sum_shader(shape).code
    # The same kernel with its loop twice. The difference is one turn of that loop.
    for types in FORMATS:
        code = codes[types, "one", 0]
        (loop,) = re.findall(r"^  if segment\.format == 0u \{$.*?^  \}$", code, re.M | re.S)
        codes[types, "twice", 0] = code.replace(loop, loop + loop.replace("== 0u", "== 1u", 1))

    for name, each in FORMATS.items():  # those that run while a model loads
        codes[f"{name} merged", "unpack", 0] = shader(
            "load/unpack", WORKGROUP=THREADS, FORMATS=(each,)
        ).code
    for name in ("F32", "F16", "INT8", "NF4", "SF4"):
        each = FORMATS[name]
        encoder = shader(f"encode/{each.file}", WORKGROUP=ENCODER_THREADS, format=each)
        codes[f"{name} merged", "encode", 0] = encoder.code
    for name in ("low_rank", "interleave"):
        codes["merged", name, 0] = shader(f"load/{name}", WORKGROUP=THREADS).code

    for version in ("4", "6", "7", "7a"):
        weights = random_weights(version, width=128, head_size=64, vocab=4096)
        for option, head in enumerate(HEAD_SHAPES if version in "67" else HEAD_SHAPES[:1]):
            shapes = replace(only(HARDWARE.one, HARDWARE.norm_side), head=head)
            async with running(weights, "webgpu", shapes=shapes) as runner:
                works = [work for work in runner.backend.inference.works if not work.products]
                works.append(runner.backend.decoder.drafter.kernel.work)
                shaders = dict.fromkeys(d.shader for w in works for d in w.dispatches["one"])
            for n, each in enumerate(shaders):
                if each.code not in codes.values():
                    codes[f"RWKV-{version} {n}", each.name, option] = each.code
    return codes


def _layouts(types: str) -> list[RowLayout]:
    names, _, strips = types.partition(" ")
    return [(StripLayout if strips else RowLayout)(TYPES[n], COLUMNS) for n in names.split("+")]


def _product(device: Device, shape: Shape, types: str, split: bool = False) -> str:
    layouts = _layouts(types)
    formats = tuple(each.format for each in layouts)
    return matrix_shader(device, shape.fitted(layouts), formats, split).code


def _compiled(command: list[str], codes: dict[Key, str]) -> dict[Key, Stats]:
    with tempfile.TemporaryDirectory() as folder:
        paths = {code: Path(folder, f"{n}.wgsl") for n, code in enumerate(codes.values())}
        for code, path in paths.items():
            path.write_text(code)
        lines = subprocess.check_output([*command, *paths.values()], text=True).splitlines()[1:]
    stats = dict(zip(paths, (Stats(*map(int, each.split()[1:])) for each in lines), strict=True))
    return {key: stats[code] for key, code in codes.items()}
