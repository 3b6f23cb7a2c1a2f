"""Measure how well a model predicts a text or a file of examples.

With --against, or with --quant, it also tells how far the predictions are from those of the other
model, or of the same one unquantised. Both models are then in memory at once. For pairs
of replies, it tells how often the chosen one is the likelier.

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
    find_data_files,
    load_model,
    print_warnings,
    reading_options,
    settle_positionals,
    stage_progress_bar,
)

if TYPE_CHECKING:
    from rwkv_web.tuning.evaluation import Evaluation

_FIGURE_LABELS = {"loss": "Loss", "perplexity": "Perplexity", "bits_per_byte": "Bits a byte"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [MODEL] DATA [--against MODEL] [--json] [options]"
    add_model_and_data(parser, default_length="no limit")
    reference = parser.add_mutually_exclusive_group()
    reference.add_argument(
        "--against", metavar="MODEL", help="compare with this model, as its file has it"
    )
    reference.add_argument(
        "--alone", action="store_true", help="with --quant, compare with nothing"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


async def run(arguments: argparse.Namespace) -> None:
    settle_positionals(arguments)
    await find_data_files(arguments.data, arguments)
    against = arguments.against
    if against is None and arguments.quant not in (None, "none") and not arguments.alone:
        against = "unquantised"
    async with await load_model(arguments) as engine:
        with stage_progress_bar() as progress:
            evaluation = await engine.evaluate(
                arguments.data, against=against, on_progress=progress, **reading_options(arguments)
            )
    print_warnings(evaluation.warnings, arguments)
    print(json.dumps(asdict(evaluation), indent=2) if arguments.json else _format_table(evaluation))


def _format_table(evaluation: "Evaluation") -> str:
    noun = "example" if evaluation.examples == 1 else "examples"
    rows = {"Scored": f"{evaluation.tokens:,} tokens of {evaluation.examples:,} {noun}"}
    if evaluation.pairs:
        rows["Scored"] += ", in their chosen replies"
    comparison = evaluation.against
    for name, label in _FIGURE_LABELS.items():
        figure = getattr(evaluation, name)
        if figure is None:
            continue
        rows[label] = f"{figure:<9.6g}"
        if comparison:
            rows[label] += f"  against {getattr(comparison, name):.6g}"
    if comparison:
        rows["KL divergence"] = f"{comparison.kl:.3g} nats a token"
        rows["Agreement"] = f"{comparison.agreement:.2%} of the likeliest tokens"
    if evaluation.pairs:
        rows["Rejected loss"] = f"{evaluation.pairs.rejected_loss:.6g}"
        rows["Preference"] = f"the chosen reply is likelier in {evaluation.pairs.likelier:.1%}"
    return "\n".join(f"{label:<15}{value}".rstrip() for label, value in rows.items())
