"""Measure how fast a model runs on this machine.

examples:
  rwkv-web bench model.pth
  rwkv-web bench model.pth --quant int8 --backend webgpu --json
  rwkv-web bench model.gguf --profile
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict

import rwkv_web
from rwkv_web.backends import BACKENDS
from rwkv_web.backends.webgpu.profiling import Profile
from rwkv_web.benchmark import Figure, Measurement
from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.models.quantisation import NAMES as QUANTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="a checkpoint (default: the starter model)")
    add("--json", action="store_true", help="print one JSON object")
    add("--profile", action="store_true", help="time each GPU kernel too")
    add("--backend", type=str.lower, choices=BACKENDS, default="auto", help="(default: auto)")
    add("--quant", type=str.lower, choices=QUANTS, help="quantise while loading (default: none)")
    add("--lora-alpha", type=float, metavar="A", help="for pairs that the file holds unmerged")
    add("--prompt-tokens", type=int, default=128, metavar="N", help="to read (default: 128)")
    add("--reply-tokens", type=int, default=32, metavar="N", help="to write (default: 32)")
    add("--rounds", type=int, default=3, metavar="N", help="to take the median of (default: 3)")


async def run(arguments: argparse.Namespace) -> None:
    engine = await rwkv_web.load(
        arguments.file,
        backend=arguments.backend,
        quant=arguments.quant,
        lora_alpha=arguments.lora_alpha,
    )
    async with engine:
        found = await engine.benchmark(
            arguments.prompt_tokens,
            arguments.reply_tokens,
            arguments.rounds,
            profile=arguments.profile,
        )
    if arguments.json:
        print(json.dumps(asdict(found), indent=2))
        return
    for label, value in _rows(found):
        print(f"{label:<14}{printable(value)}")
    if found.profile:
        print(*profile_lines(found.profile), sep="\n")
    elif arguments.profile:
        print("\nOnly the webgpu back end has a profile. Add --backend webgpu.")


def profile_lines(profile: Profile) -> Iterator[str]:
    steps = {"Decode": profile.decode, f"Prefill of {profile.prefill_tokens}": profile.prefill}
    width = max(len(name) for name in [*steps, *(k.name for k in profile.decode + profile.prefill)])
    for step, kernels in steps.items():
        yield f"\n{step:<{width}} Calls         ms  Time  Bandwidth"
        for k in kernels:
            moved = f"{k.bandwidth_share:.0%}" if k.bandwidth_share else "-"
            figures = f"{k.dispatches:>6}{1000 * k.seconds:>11.3f}{k.time_share:>6.0%}{moved:>11}"
            yield f"{k.name:<{width}}{figures}"
    clock = "the GPU's timestamps" if profile.timestamps else "the host: this GPU has no timestamps"
    yield f"\nTimed by {clock}.\n{profile.shapes}"


def _rows(found: Measurement) -> list[tuple[str, str]]:
    read, copied = (format_bytes(int(n)) for n in (found.read_bytes_per_s, found.copy_bytes_per_s))
    on_gpu = f", {format_bytes(found.gpu_bytes)} of buffers in all" if found.gpu_bytes else ""
    return [
        ("Model", found.model),
        (
            "Back end",
            f"{found.backend}, {found.adapter}{' (software, not a GPU)' * found.software}",
        ),
        ("Decode", _spread(found.decode_tokens_per_s, "tokens/s", 1)),
        ("Prefill", _spread(found.prefill_tokens_per_s, "tokens/s", 1)),
        ("First token", _spread(found.first_token_s, f"s after {found.prompt_tokens} tokens", 3)),
        ("Load", f"{found.load_s:.2f} s"),
        ("Memory", f"{format_bytes(found.weight_bytes)} of weights{on_gpu}"),
        ("Weights read", f"{read}/s, where a plain copy moves {copied}/s"),
    ]


def _spread(figure: Figure, unit: str, digits: int) -> str:
    return (
        f"{figure.median:.{digits}f} {unit} ({figure.low:.{digits}f} to {figure.high:.{digits}f})"
    )
