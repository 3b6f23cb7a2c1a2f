"""Describe a model, an adapter or a state, without loading it.

examples:
  rwkv-web info model.pth
  rwkv-web info model.gguf --json
  rwkv-web info adapter.pth
"""

import argparse
import json
import sys
from contextlib import ExitStack
from dataclasses import asdict

from rwkv_web.checkpoint import kind_of_files
from rwkv_web.checkpoint.dialects import LAYOUTS
from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.cli.file_facts import Facts, adapter_facts, exported_state_facts, tuned_state_facts
from rwkv_web.errors import FileError
from rwkv_web.formats.sniff import sniff
from rwkv_web.inspection import FileInfo, inspect
from rwkv_web.notices import warn_of
from rwkv_web.sources import Source, open_sources

Rows = list[tuple[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file, its folder or its URL")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--layout", choices=LAYOUTS, help="the file's layout, where its tensors leave that open"
    )


async def run(arguments: argparse.Namespace) -> None:
    with ExitStack() as files:
        sources = await open_sources(arguments.file)
        for source in sources:
            files.callback(source.close)
        facts, rows = await _described(sources, arguments.layout)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    for label, value in rows:
        print(f"{label:<12}{printable(value)}")
    sys.stdout.flush()
    warn_of(facts.get("warnings", []))


async def _described(sources: list[Source], layout: str | None) -> tuple[Facts, Rows]:
    if len(sources) == 1 and (form := await sniff(sources[0])) in ("state", "chat-state"):
        facts = await exported_state_facts(sources[0], of_chat=form == "chat-state")
        return facts, _state_rows(facts)
    try:
        info = await inspect(sources, layout=layout)
        return {"kind": "model", **asdict(info)}, _rows(info)
    except FileError:
        if (kind := await kind_of_files(sources)) == "model":
            raise
    if kind == "adapter":
        facts = await adapter_facts(sources)
        return facts, _adapter_rows(facts)
    facts = await tuned_state_facts(sources)
    return facts, _state_rows(facts)


def _adapter_rows(facts: Facts) -> Rows:
    alpha = "not needed" if facts["alpha"] is None else f"{facts['alpha']:g}"
    rows = [
        ("File", f"{facts['name']}, {format_bytes(facts['file_bytes'])}"),
        ("Format", facts["container"]),
        ("Adapter", f"{facts['method']}; give it with --lora"),
        ("Rank", ", ".join(map(str, facts["ranks"]))),
        ("Alpha", "not in the file: give it with --lora-alpha" if facts["needs_alpha"] else alpha),
        ("Layers", str(facts["layers"])),
        ("Adapts", _counted(facts["adapts"])),
        ("Replaces", _counted(facts["replaces"])),
    ]
    return [(label, value) for label, value in rows if value]


def _state_rows(facts: Facts) -> Rows:
    version = f" of RWKV-{facts['version']:.8}" if "version" in facts else ""
    use = f", after {facts['tokens']:,} tokens" if "tokens" in facts else "; give it with --state"
    return [
        ("File", f"{facts['name']}, {format_bytes(facts['file_bytes'])}"),
        ("State", f"{facts['kind']}{version}{use}"),
        ("Layers", str(facts["layers"])),
        ("Width", str(facts["width"])),
        ("Heads", f"{facts['heads']} of size {facts['head_size']}" if facts["heads"] else "none"),
        ("Holds", _counted(facts["holds"])),
    ]


def _counted(parts: dict[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in parts.items())


def _rows(info: FileInfo) -> Rows:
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
        *[("LoRA", "unmerged pairs: give their alpha with --lora-alpha")] * info.needs_lora_alpha,
        *[("Not used", name) for name in info.unknown],
    ]
