"""Measure how well a model predicts a text or a file of examples.

With --against, or with --quant, it also tells how far the predictions are from those of the other
model, or of the same one unquantised. Both models are then in memory at once.

examples:
  rwkv-web eval model.pth book.txt
  rwkv-web eval model.pth chats.jsonl --state tuned.pth --json
  rwkv-web eval model.pth book.txt --quant nf4
  rwkv-web eval model-q4.gguf book.txt --against model.pth
"""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from rwkv_web.cli.options.examples import (
    add_model_and_data,
    load_model,
    progress_by_stage,
    reading_options,
    warn,
)

if TYPE_CHECKING:
    from rwkv_web.tuning.evaluation import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [MODEL] DATA [--against MODEL] [--json] [options]"
    add_model_and_data(parser, length="no limit")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--against", metavar="MODEL", help="compare with this model, as its file has it")
    add("--alone", action="store_true", help="with --quant, compare with nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


async def run(arguments: argparse.Namespace) -> None:
    against = arguments.against
    if against is None and arguments.quant not in (None, "none") and not arguments.alone:
        against = "unquantised"
    async with await load_model(arguments) as engine:
        with progress_by_stage() as show:
            found = await engine.evaluate(
                arguments.data, against=against, on_progress=show, **reading_options(arguments)
            )
    warn(found.warnings, arguments)
    print(json.dumps(asdict(found), indent=2) if arguments.json else _table(found))


def _table(found: "Evaluation") -> str:
    plural = "s" * (found.examples != 1)
    rows = [("Scored", f"{found.tokens:,} tokens of {found.examples:,} example{plural}")]
    for name in ("loss", "perplexity", "bits_per_byte"):
        if (value := getattr(found, name)) is not None:
            other = f"  against {getattr(found.against, name):.6g}" if found.against else ""
            rows.append((name.capitalize().replace("_per_", " a "), f"{value:<9.6g}{other}"))
    if found.against:
        rows.append(("KL divergence", f"{found.against.kl:.3g} nats a token"))
        rows.append(("Agreement", f"{found.against.agreement:.2%} of the likeliest tokens"))
    return "\n".join(f"{label:<15}{value}".rstrip() for label, value in rows)
