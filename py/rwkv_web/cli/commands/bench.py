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
from rwkv_web.backends.webgpu.profiling import Profile
from rwkv_web.benchmark import Figure, Measurement
from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.cli.options.model import add_backend_option, add_quant_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file", metavar="FILE", nargs="?", help="a checkpoint (default: the built-in starter model)"
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--profile", action="store_true", help="time each GPU kernel too")
    add_backend_option(parser)
    add_quant_option(parser)
    add("--lora-alpha", type=float, metavar="A", help="the alpha of a LoRA inside FILE, unmerged")
    add("--prompt-tokens", type=int, default=128, metavar="N", help="prompt length (default: 128)")
    add("--reply-tokens", type=int, default=32, metavar="N", help="reply length (default: 32)")
    add("--rounds", type=int, default=3, metavar="N", help="runs for each median (default: 3)")


async def run(arguments: argparse.Namespace) -> None:
    engine = await rwkv_web.load(
        arguments.file,
        backend=arguments.backend,
        quant=arguments.quant,
        lora_alpha=arguments.lora_alpha,
    )
    async with engine:
        measurement = await engine.benchmark(
            arguments.prompt_tokens,
            arguments.reply_tokens,
            arguments.rounds,
            profile=arguments.profile,
        )
    if arguments.json:
        print(json.dumps(asdict(measurement), indent=2))
        return
    for label, value in _rows(measurement):
        print(f"{label:<14}{printable(value)}")
    if measurement.profile:
        print(*profile_lines(measurement.profile), sep="\n")
    elif arguments.profile:
        print("\nOnly the webgpu back end has a profile. Add --backend webgpu.")


def profile_lines(profile: Profile) -> Iterator[str]:
    """A table of the kernels for decoding and one for prefill, and how they were timed."""
    phases = {"Decode": profile.decode, f"Prefill of {profile.prefill_tokens}": profile.prefill}
    names = [*phases, *(kernel.name for kernel in profile.decode + profile.prefill)]
    width = max(len(name) for name in names)

    def row(name: str, calls: int | str, milliseconds: str, time: str, bandwidth: str) -> str:
        return f"{name:<{width}}{calls:>6}{milliseconds:>11}{time:>6}{bandwidth:>11}"

    for phase, kernels in phases.items():
        yield "\n" + row(phase, "Calls", "ms", "Time", "Bandwidth")
        for kernel in kernels:
            bandwidth = f"{kernel.bandwidth_share:.0%}" if kernel.bandwidth_share else "-"
            milliseconds = f"{1000 * kernel.seconds:.3f}"
            time = f"{kernel.time_share:.0%}"
            yield row(kernel.name, kernel.dispatches, milliseconds, time, bandwidth)
    clock = "the GPU's timestamps" if profile.timestamps else "the host: this GPU has no timestamps"
    yield f"\nTimed by {clock}.\n{profile.shapes}"


def _rows(measurement: Measurement) -> list[tuple[str, str]]:
    """The table of results, as a label and a value for each row."""
    device_name = measurement.adapter  # WebGPU's word for a GPU, and no LoRA
    backend = f"{measurement.backend}, {device_name}"
    if measurement.software:
        backend += " (software, not a GPU)"
    memory = f"{format_bytes(measurement.weight_bytes)} of weights"
    if measurement.gpu_bytes:
        memory += f", {format_bytes(measurement.gpu_bytes)} of buffers in all"
    first_token_unit = f"s after {measurement.prompt_tokens} tokens"
    read_rate = format_bytes(int(measurement.read_bytes_per_s))
    copy_rate = format_bytes(int(measurement.copy_bytes_per_s))
    return [
        ("Model", measurement.model),
        ("Back end", backend),
        ("Decode", _with_range(measurement.decode_tokens_per_s, "tokens/s", digits=1)),
        ("Prefill", _with_range(measurement.prefill_tokens_per_s, "tokens/s", digits=1)),
        ("First token", _with_range(measurement.first_token_s, first_token_unit, digits=3)),
        ("Load", f"{measurement.load_s:.2f} s"),
        ("Memory", memory),
        ("Weights read", f"{read_rate}/s, where a plain copy moves {copy_rate}/s"),
    ]


def _with_range(figure: Figure, unit: str, digits: int) -> str:
    """A median with its lowest and highest samples, such as "9.5 tokens/s (9.1 to 9.8)"."""
    style = f".{digits}f"
    return f"{figure.median:{style}} {unit} ({figure.low:{style}} to {figure.high:{style}})"
