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
from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.cli.file_facts import Facts, adapter_facts, exported_state_facts, tuned_state_facts
from rwkv_web.cli.options.model import add_layout_option
from rwkv_web.errors import FileError
from rwkv_web.formats.sniff import sniff
from rwkv_web.inspection import FileInfo, inspect
from rwkv_web.notices import warn_of
from rwkv_web.sources import Source, open_sources

Rows = list[tuple[str, str]]  # a table: a label and a value for each row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file, its folder or its URL")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_layout_option(parser)


async def run(arguments: argparse.Namespace) -> None:
    with ExitStack() as cleanup:
        sources = await open_sources(arguments.file)
        for source in sources:
            cleanup.callback(source.close)
        facts, rows = await _describe(sources, arguments.layout)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    for label, value in rows:
        print(f"{label:<12}{printable(value)}")
    sys.stdout.flush()
    warn_of(facts.get("warnings", []))


async def _describe(sources: list[Source], layout: str | None) -> tuple[Facts, Rows]:
    """What the files are, as the JSON object and as the table."""
    if len(sources) == 1:
        file_type = await sniff(sources[0])
        if file_type in ("state", "chat-state"):
            facts = await exported_state_facts(sources[0], is_chat_state=file_type == "chat-state")
            return facts, _state_rows(facts)

    try:  # Most files are models, and this way their headers are read only once.
        info = await inspect(sources, layout=layout)
        return {"kind": "model", **asdict(info)}, _model_rows(info)
    except FileError:
        kind = await kind_of_files(sources)
        if kind == "model":
            raise

    if kind == "adapter":
        facts = await adapter_facts(sources, layout)
        return facts, _adapter_rows(facts)
    facts = await tuned_state_facts(sources, layout)
    return facts, _state_rows(facts)


def _model_rows(info: FileInfo) -> Rows:
    heads = "none" if info.version == "4" else f"{info.heads} of size {info.head_size}"
    vocabulary = f"{info.vocab:,}"
    if info.outputs != info.vocab:
        vocabulary += f", with {info.outputs:,} outputs"
    memory = [f"{format_bytes(size)} ({quant})" for quant, size in info.memory.items()]
    rows = [
        ("File", f"{info.name}, {format_bytes(info.file_bytes)}"),
        ("Format", f"{info.container}, with {info.dialect} names"),
        ("Model", f"RWKV-{info.version}, {info.parameters:,} parameters"),
        ("Layers", str(info.layers)),
        ("Width", f"{info.width}, and {info.ffn} in the FFN"),
        ("Heads", heads),
        ("Vocabulary", vocabulary),
        ("Tokenizer", info.tokenizer or "unknown: give one with --tokenizer"),
        ("Tensors", ", ".join(f"{count} {dtype}" for dtype, count in info.types.items())),
        ("Memory", ", ".join(memory)),
    ]
    if info.needs_lora_alpha:
        rows.append(("LoRA", "unmerged pairs: give their alpha with --lora-alpha"))
    return rows + [("Not used", name) for name in info.unknown]


def _adapter_rows(facts: Facts) -> Rows:
    if facts["needs_alpha"]:
        alpha = "not in the file: give it with --lora-alpha"
    elif facts["alpha"] is None:
        alpha = "not needed"
    else:
        alpha = f"{facts['alpha']:g}"
    rows = [
        ("File", f"{facts['name']}, {format_bytes(facts['file_bytes'])}"),
        ("Format", facts["container"]),
        ("Adapter", f"{facts['method']}; give it with --lora"),
        ("Rank", ", ".join(str(rank) for rank in facts["ranks"])),
        ("Alpha", alpha),
        ("Layers", str(facts["layers"])),
        ("Adapts", _list_counts(facts["adapts"])),
        ("Replaces", _list_counts(facts["replaces"])),
    ]
    return [(label, value) for label, value in rows if value]


def _state_rows(facts: Facts) -> Rows:
    description = facts["kind"]
    if "version" in facts:
        description += f" of RWKV-{facts['version']:.8}"
    if "tokens" in facts:
        description += f", after {facts['tokens']:,} tokens"
    else:
        description += "; give it with --state"
    return [
        ("File", f"{facts['name']}, {format_bytes(facts['file_bytes'])}"),
        ("State", description),
        ("Layers", str(facts["layers"])),
        ("Width", str(facts["width"])),
        ("Heads", f"{facts['heads']} of size {facts['head_size']}" if facts["heads"] else "none"),
        ("Holds", _list_counts(facts["holds"])),
    ]


def _list_counts(counts: dict[str, int]) -> str:
    """Such as "att.key.weight ×12, head.weight"."""
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
