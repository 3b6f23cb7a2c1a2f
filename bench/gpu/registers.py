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
from collections import defaultdict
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

MAX_REGISTERS = 128
MAX_DEFAULT_MATVEC_REGISTERS = 64
# The low-rank matrices stay f16, and share a dispatch with the large ones.
MIXES = ["Q8_0+F16", "Q4_K+F16", "Q4_K+Q6_K+F16", "Q5_K+F16", "INT8+BF16", "NF4+BF16"]
STRIP_TYPES = ["F16 strips", "BF16 strips"]
MERGED_TYPES = ["F32", "F16", "INT8", "NF4", "SF4"]  # what a merged matrix may be stored as
COLUMNS = 4096
# In place of a kernel's name: the default for one token, with its loop written twice. The
# difference in instructions is one turn of that loop.
DOUBLED = "twice"


class Variant(NamedTuple):
    """One compiled form of a kernel."""

    subject: str  # its weight types, or the RWKV version that it is from
    kernel: str  # a field of Shapes, or a shader's name
    option: int = 0  # among that field's choices; 0 is the default


class Stats(NamedTuple):
    """What the driver's compiler reports of one kernel."""

    registers: int
    spilled: int
    scratch: int
    shared: int
    waves: int
    instructions: int


Sources = dict[Variant, str]  # WGSL


def run(rounds: int) -> None:
    _print_tiles()
    command = os.environ.get("RWKV_WEB_SHADER_STATS")
    if not command:
        print("Skipped: RWKV_WEB_SHADER_STATS names no compiler.")
        return
    stats = _compiled(shlex.split(command), asyncio.run(_kernels()))
    real = {variant: each for variant, each in stats.items() if variant.kernel != DOUBLED}
    _print_by_type(stats, real)
    _print_by_kernel(real)
    too_large = [variant for variant, each in real.items() if _is_too_large(variant, each)]
    if too_large:
        sys.exit(f"These spill, or take too many registers: {too_large}")
    print(f"\nNone of {len(real)} kernels spills or takes over {MAX_REGISTERS} registers.")


def _is_too_large(variant: Variant, stats: Stats) -> bool:
    if stats.spilled or stats.scratch:
        return True
    if variant.kernel == "one" and variant.option == 0:
        return stats.registers > MAX_DEFAULT_MATVEC_REGISTERS
    return stats.registers > MAX_REGISTERS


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


def _print_by_type(stats: dict[Variant, Stats], real: dict[Variant, Stats]) -> None:
    print("Type            One token: registers, waves, instructions a weight   Most registers")
    for types in [*FORMATS, *MIXES]:
        matvec = stats[Variant(types, "one")]
        doubled = stats.get(Variant(types, DOUBLED))
        cost = "-"
        if doubled:
            layouts = _layouts(types)
            rows = 4 * HARDWARE.one.fitted(layouts).quads
            weights_per_turn = rows * max(each.format.fetched for each in layouts)
            cost = f"{(doubled.instructions - matvec.instructions) / weights_per_turn:.1f}"
        most = max(each.registers for variant, each in real.items() if variant.subject == types)
        print(f"{types:16}{matvec.registers:>20}{matvec.waves:>7}{cost:>23}{most:>17}")


def _print_by_kernel(stats: dict[Variant, Stats]) -> None:
    by_name = defaultdict(list)
    for variant, each in stats.items():
        by_name[f"{variant.kernel} {variant.option}"].append(each)
    print("\nKernel and choice, over all types      Most registers   Most shared bytes")
    for name, alike in sorted(by_name.items()):
        registers = max(each.registers for each in alike)
        shared = max(each.shared for each in alike)
        print(f"{name:37}{registers:>16}{shared:>20}")


async def _kernels() -> Sources:
    products = _product_kernels(await open_device())
    return products | _doubled_loops(products) | _loading_kernels() | await _other_kernels()


def _product_kernels(device: Device) -> Sources:
    """Every choice of tile shape, on every type that it can run on."""
    sources = {}
    for field in ("one", "few", "many", "strips"):
        for option, shape in enumerate([getattr(HARDWARE, field), *HARDWARE_CHOICES[field]]):
            subjects = [] if field == "strips" else [*FORMATS, *MIXES]
            if shape.kernel != "matvec":
                subjects += STRIP_TYPES
            for types in subjects:
                sources[Variant(types, field, option)] = _product(device, shape, types)
                if shape.fill:
                    split = _product(device, shape, types, split=True)
                    sources[Variant(f"{types} split", field, option)] = split
                    sources[Variant("any", "matmul_sum", option)] = sum_shader(shape).code
    return sources


def _doubled_loops(products: Sources) -> Sources:
    sources = {}
    for types in FORMATS:
        code = products[Variant(types, "one")]
        (loop,) = re.findall(r"^  if segment\.format == 0u \{$.*?^  \}$", code, re.M | re.S)
        second_loop = loop.replace("== 0u", "== 1u", 1)
        sources[Variant(types, DOUBLED)] = code.replace(loop, loop + second_loop)
    return sources


def _loading_kernels() -> Sources:
    """Those that merge adapters and quantise while a model loads."""
    sources = {}
    for name, each in FORMATS.items():
        unpacker = shader("load/unpack", WORKGROUP=THREADS, FORMATS=(each,))
        sources[Variant(f"{name} merged", "unpack")] = unpacker.code
    for name in MERGED_TYPES:
        each = FORMATS[name]
        encoder = shader(f"encode/{each.file}", WORKGROUP=ENCODER_THREADS, format=each)
        sources[Variant(f"{name} merged", "encode")] = encoder.code
    for name in ("low_rank", "interleave"):
        sources[Variant("merged", name)] = shader(f"load/{name}", WORKGROUP=THREADS).code
    return sources


async def _other_kernels() -> Sources:
    """All that is no product, from small models of each version, with every choice of shape."""
    sources: Sources = {}
    defaults = only(HARDWARE.one, HARDWARE.norm_side)
    heads = [replace(defaults, head=head) for head in HEAD_SHAPES]
    drafts = [
        replace(defaults, draft=draft) for draft in [HARDWARE.draft, *HARDWARE_CHOICES["draft"]]
    ]
    for version, choices in {"4": drafts, "6": heads, "7": heads, "7a": heads[:1]}.items():
        weights = random_weights(version, width=128, head_size=64, vocab=4096)
        for option, shapes in enumerate(choices):
            async with running(weights, "webgpu", shapes=shapes) as runner:
                works = [work for work in runner.backend.inference.works if not work.products]
                works.append(runner.backend.decoder.drafter.kernel.work)
            shaders = [dispatch.shader for work in works for dispatch in work.dispatches["one"]]
            for index, each in enumerate(shaders):
                if each.code not in sources.values():
                    sources[Variant(f"RWKV-{version} {index}", each.name, option)] = each.code
    return sources


def _layouts(types: str) -> list[RowLayout]:
    """Of the matrices in one dispatch, from a name such as "Q4_K+F16" or "F16 strips"."""
    names, _, in_strips = types.partition(" ")
    layout = StripLayout if in_strips else RowLayout
    return [layout(TYPES[name], COLUMNS) for name in names.split("+")]


def _product(device: Device, shape: Shape, types: str, split: bool = False) -> str:
    layouts = _layouts(types)
    formats = tuple(each.format for each in layouts)
    return matrix_shader(device, shape.fitted(layouts), formats, split).code


def _compiled(command: list[str], sources: Sources) -> dict[Variant, Stats]:
    codes = list(dict.fromkeys(sources.values()))
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.wgsl") for index in range(len(codes))]
        for path, code in zip(paths, codes, strict=True):
            path.write_text(code)
        _heading, *lines = subprocess.check_output([*command, *paths], text=True).splitlines()
    by_code = {}
    for code, line in zip(codes, lines, strict=True):
        _name, *figures = line.split()
        by_code[code] = Stats(*map(int, figures))
    return {variant: by_code[code] for variant, code in sources.items()}
