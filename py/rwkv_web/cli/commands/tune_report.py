"""What `tune` prints: its examples, its estimate, its steps and its result."""

import argparse
import math
import sys
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.cli.options.examples import reading_options
from rwkv_web.engine import Engine
from rwkv_web.tuning.reports import TuneEstimate, TuneRun, TuneStep

if TYPE_CHECKING:
    from tqdm import tqdm

    from rwkv_web.tuning.datasets.preview import ShownPart

SHOWN_EXAMPLES = 3
LOG_LINES = 10  # in a run, besides those that report a measurement


class StepLog:
    """Moves the progress bar, and now and then prints the mean loss since the last line."""

    def __init__(self, bar: "tqdm[Any]") -> None:
        self._bar = bar
        self._losses: list[float] = []

    def add(self, step: TuneStep) -> None:
        if not self._bar.total:  # a resumed run starts part of the way
            self._bar.total = step.steps
            self._bar.n = self._bar.initial = step.step - 1
        self._bar.set_postfix_str(f"loss {step.loss:.4f}", refresh=False)
        self._bar.update()
        self._losses.append(step.loss)

        is_due = step.step % math.ceil(step.steps / LOG_LINES) == 0 or step.step == step.steps
        measured = step.preference.measurements[-1] if step.preference else None
        if measured and measured.step != step.step:
            measured = None
        if not is_due and step.held_out_loss is None and measured is None:
            return
        line = f"Step {step.step:,} of {step.steps:,}: loss {fmean(self._losses):.4f}"
        if step.held_out_loss is not None:
            line += f", held out {step.held_out_loss:.4f}"
        if measured and measured.held_out:
            line += f", chosen leads in {measured.held_out.leading:.0%}"
        if measured:
            line += f", ordinary replies {measured.ordinary_loss:.4f}"
        if measured and measured.own_reply_loss is not None:
            line += f" (its own {measured.own_reply_loss:.4f})"
        self._bar.write(line, sys.stderr)
        self._losses.clear()


def describe_result(result: TuneRun) -> str:
    text = f"step {result.best_step:,}"
    held_out = dict(result.held_out_losses)
    if result.best_step in held_out:
        text += f", held-out loss {held_out[0]:.4f} to {held_out[result.best_step]:.4f}"
    return text


def print_preference(result: TuneRun) -> None:
    """For a run on pairs, the figures before and after."""
    report = result.preference
    if report is None or report.before is None or report.after is None:
        return
    before, after = report.before, report.after
    if before.held_out and after.held_out:
        print(
            f"Held out  the chosen reply leads in {after.held_out.leading:.0%} of "
            f"{report.held_out_pairs:,} pairs, and is likelier outright in "
            f"{after.held_out.likelier:.0%}, from {before.held_out.likelier:.0%}"
        )
    line = f"Ordinary  loss {before.ordinary_loss:.4f} to {after.ordinary_loss:.4f}"
    if after.own_reply_loss is not None:
        own_losses = f"{before.own_reply_loss:.4f} to {after.own_reply_loss:.4f}"
        line += f", and {own_losses} on the model's own replies"
    print(line)


async def print_examples(engine: Engine, arguments: argparse.Namespace) -> None:
    options = reading_options(arguments)
    options["choices"] = arguments.choices or arguments.beta is not None  # as `tune` takes it
    preview = await engine.preview_examples(arguments.data, count=SHOWN_EXAMPLES, **options)
    print("What is scored stands ⟦between brackets⟧.\n")
    for example in preview.shown:
        cut = ", cut" if example.cut else ""
        print(
            f"{printable(example.place)}, {example.tokens:,} tokens{cut}: {_marked(example.parts)}"
        )
        if example.chosen and example.rejected:
            print(f"  chosen    {_marked(example.chosen)}")
            print(f"  rejected  {_marked(example.rejected)}")
        print()


def _marked(parts: "list[ShownPart]") -> str:
    return printable("".join(f"⟦{part.text}⟧" if part.scored else part.text for part in parts))


def format_estimate(estimate: TuneEstimate) -> str:
    seconds = estimate.seconds
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    return (
        f"Examples  {estimate.examples:,} to learn from, and {estimate.held_out:,} held out\n"
        f"Steps     {estimate.steps:,} of {estimate.batch:,} examples, training "
        f"{estimate.parameters:,} values\n"
        f"Estimate  {duration} and {format_bytes(estimate.memory_bytes)} of memory"
    )
