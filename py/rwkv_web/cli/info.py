"""Describe a checkpoint from its header, without loading it.

examples:
  rwkv-web info model.pth
  rwkv-web info model.gguf --json
"""

import argparse
import json
from dataclasses import asdict

from rwkv_web.checkpoint.dialects import LAYOUTS
from rwkv_web.cli.options import format_bytes, printable
from rwkv_web.inspection import FileInfo, inspect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a checkpoint, its folder or its URL")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--layout", choices=LAYOUTS, help="the file's layout, where its tensors leave that open"
    )


async def run(arguments: argparse.Namespace) -> None:
    info = await inspect(arguments.file, layout=arguments.layout)
    if arguments.json:
        print(json.dumps(asdict(info), indent=2))
        return
    for label, value in _rows(info):
        print(f"{label:<12}{printable(value)}")


def _rows(info: FileInfo) -> list[tuple[str, str]]:
    heads = f"{info.heads} of size {info.head_size}" if info.version != "4" else "none"
    outputs = f", with {info.outputs:,} outputs" if info.outputs != info.vocab else ""
    memory = [f"{format_bytes(size)} ({quant})" for quant, size in info.memory.items()]
    return [
        ("File", f"{info.name}, {format_bytes(info.file_bytes)}"),
        ("Format", f"{info.container}, with {info.dialect} names"),
        ("Model", f"RWKV-{info.version}, {info.parameters:,} parameters"),
        ("Layers", str(info.layers)),
        ("Width", f"{info.width}, and {info.ffn} in the FFN"),
        ("Heads", heads),
        ("Vocabulary", f"{info.vocab:,}{outputs}"),
        ("Tokenizer", info.tokenizer or "unknown: give one with --tokenizer"),
        ("Tensors", ", ".join(f"{count} {dtype}" for dtype, count in info.types.items())),
        ("Memory", ", ".join(memory)),
        *[("Not used", name) for name in info.unknown],
    ]
