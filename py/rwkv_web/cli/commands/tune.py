"""Teach a model from examples, as a tuned state or a LoRA adapter.

Ctrl-C stops the run and writes the result so far. Until a run is complete, OUT.resume holds its
progress of at most half a minute ago, and the same command with --resume goes on from there.
If tuning only makes the model worse, nothing is written and the exit code is 1.
Rows with a chosen and a rejected reply are learnt by DPO.

examples:
  rwkv-web tune model.pth chats.jsonl -o state.pth --dry-run
  rwkv-web tune model.pth chats.jsonl -o state.pth --try "Hello!"
  rwkv-web tune model.gguf book.txt -o lora.pth --method lora --rank 16
  rwkv-web tune model.pth pairs.jsonl -o state.pth --beta 0.2
"""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rwkv_web.cli.commands.tune_output import TuneOutput
from rwkv_web.cli.commands.tune_report import (
    StepLog,
    describe_result,
    format_estimate,
    print_examples,
    print_preference,
)
from rwkv_web.cli.console.exit_codes import FAILED, INTERRUPTED
from rwkv_web.cli.console.text import format_bytes, in_flags, printable
from rwkv_web.cli.options.examples import (
    add_model_and_data,
    find_data_files,
    load_model,
    print_warnings,
    progress_bar,
    reading_options,
    settle_positionals,
)
from rwkv_web.cli.options.values import path, valid_text
from rwkv_web.engine import Engine
from rwkv_web.errors import FileError
from rwkv_web.tuning.reports import TuneRun

# The numeric options of `engine.tune`, with their types and their help.
_NUMERIC_OPTIONS: dict[str, tuple[type, str]] = {
    "steps": (
        int,
        "default: 3 passes over the examples (100 to 2,000), or 1 over pairs (from 40)",
    ),
    "batch": (int, "examples in a step (default: 4)"),
    "learning_rate": (
        float,
        "default: 1 for a state, and 0.001 for a LoRA; lower for pairs",
    ),
    "final_learning_rate": (float, "default: a tenth of the first"),
    "warmup": (int, "steps over which the rate rises; 0 for none"),
    "clip": (float, "the greatest norm of a gradient; 0 for no limit (default: 1)"),
    "seed": (int, "of the examples' order and a LoRA's start (default: 0)"),
    "held_out_every": (int, "steps between measurements (default: a tenth of the run)"),
    "rank": (int, "of a LoRA (default: 8)"),
    "alpha": (float, "of a LoRA (default: twice the rank)"),
    "beta": (float, "for pairs: how closely to hold to the model as it was (default: 0.1)"),
    "ordinary_limit": (float, "for pairs: how far the loss on ordinary replies may rise"),
}
TRIAL_REPLY_TOKENS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [MODEL] DATA -o OUT [--method state|lora] [options]"
    parser.add_argument(
        "-o",
        "--output",
        type=path,
        metavar="OUT",
        required=True,
        help="a .pth, .safetensors or .st",
    )
    parser.add_argument(
        "--method", type=str.lower, choices=("state", "lora"), help="(default: state)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    parser.add_argument("--resume", action="store_true", help="go on from OUT.resume")
    parser.add_argument(
        "--dry-run", action="store_true", help="show a few examples and the estimate, and stop"
    )
    parser.add_argument(
        "--try",
        dest="prompts",
        action="append",
        type=valid_text,
        metavar="TEXT",
        help="ask before and after",
    )

    training = parser.add_argument_group("training")
    for name, (kind, meaning) in _NUMERIC_OPTIONS.items():
        training.add_argument("--" + name.replace("_", "-"), type=kind, metavar="N", help=meaning)
    training.add_argument(
        "--matrices", type=_parse_names, metavar="A,B", help="for a LoRA, such as att.key,ffn.value"
    )
    training.add_argument(
        "--held-out",
        type=_parse_share_or_file,
        default=True,
        metavar="SHARE|FILE",
        help="to measure on, and keep the best by (default: a tenth of 20 or more examples, or a "
        "fifth of 10 or more prompts of pairs; up to 32)",
    )
    training.add_argument(
        "--ordinary",
        metavar="FILE",
        help="for pairs: replies that must stay likely (default: the model's own to a few prompts)",
    )
    add_model_and_data(parser, default_length="1024")


async def run(arguments: argparse.Namespace) -> int:
    settle_positionals(arguments)
    output = TuneOutput(arguments.output, arguments.method or "state")
    output.refuse_inputs(await _named_inputs(arguments))
    options = {name: getattr(arguments, name) for name in _NUMERIC_OPTIONS}
    options |= reading_options(arguments)
    options |= {
        "method": arguments.method,
        "matrices": arguments.matrices,
        "held_out": arguments.held_out,
        "ordinary": arguments.ordinary,
        "resume": output.read_progress() if arguments.resume else None,
    }
    if not arguments.dry_run:
        output.check_writable(overwrite=arguments.overwrite or arguments.resume)

    async with await load_model(arguments) as engine:
        # Shards and companion files are known only now.
        output.refuse_inputs([engine.loaded.base.checkpoint.sources, engine.loaded.variant.files])
        if arguments.dry_run:
            await print_examples(engine, arguments)
        estimate = await engine.estimate_tuning(arguments.data, **options)
        print_warnings(estimate.warnings, arguments)
        print(format_estimate(estimate), flush=True)
        if arguments.dry_run:
            return 0

        replies_before = await _ask_prompts(engine, arguments)
        result = await _train(engine, arguments, options, output)
        exit_code = await _finish(result, output, arguments)
        if arguments.prompts and exit_code == 0:
            await _print_before_and_after(engine, arguments, result, replies_before)
    return exit_code


async def _named_inputs(arguments: argparse.Namespace) -> list[object]:
    """The input files. A folder stands only for those that are read, so OUT may lie in it too."""
    adapters = [adapter["source"] for adapter in arguments.lora or ()]
    model_paths = [arguments.model, arguments.state, arguments.tokenizer, *adapters]
    inputs: list[object] = [
        given
        for given in model_paths
        if given and not os.path.isdir(os.path.expanduser(given))  # noqa: PTH111, PTH112
    ]
    inputs += await find_data_files(arguments.data, arguments)
    for other_data in (arguments.held_out, arguments.ordinary):
        if isinstance(other_data, str):
            inputs += await find_data_files(other_data, arguments)
    return inputs


async def _train(
    engine: Engine, arguments: argparse.Namespace, options: dict[str, Any], output: TuneOutput
) -> TuneRun:
    with progress_bar("steps") as bar, _stop_signal() as stop:
        has_warned = False

        async def save(progress: bytes) -> None:
            nonlocal has_warned
            try:
                await output.write_progress(progress)
            except FileError as error:
                if not has_warned:
                    cause = printable(in_flags(error.message, arguments))
                    bar.write(f"Warning: the run's progress is not saved. {cause}", sys.stderr)
                has_warned = True

        log = StepLog(bar)
        return await engine.tune(
            arguments.data, on_step=log.add, on_save=save, signal=stop, **options
        )


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    """An event that the first Ctrl-C, `kill` or closed terminal sets. A second ends the program."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with ExitStack() as restore:
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # `nohup` is respected
                previous_handler = signal.signal(number, handle)
                restore.callback(signal.signal, number, previous_handler)
        yield stop


async def _finish(result: TuneRun, output: TuneOutput, arguments: argparse.Namespace) -> int:
    """Write the result if it is better than none, and give the exit code."""
    if result.best_step:
        print_warnings(await output.write_result(result), arguments)
        size = format_bytes(output.result_size())
        print(f"Wrote {printable(str(arguments.output))} ({size}): {describe_result(result)}")
        print_preference(result)
    if not result.stopped or not result.losses:
        output.delete_progress()

    succeeded = result.best_step > 0 and result.stopped != "not-finite"
    for remark in result.advice:
        if remark.message != result.message:
            print(f"Note: {printable(in_flags(remark.message, arguments))}", file=sys.stderr)
    if result.message:
        label = "Warning" if succeeded or result.stopped == "signal" else "Error"
        print(f"{label}: {printable(in_flags(result.message, arguments))}", file=sys.stderr)
    if result.stopped == "signal":
        if output.has_progress():
            print("Stopped. The same command with --resume goes on.", file=sys.stderr)
        return INTERRUPTED
    if not result.best_step:
        output.delete_progress()  # so that another try needs no --overwrite
        print(f"{printable(str(arguments.output))} was not written.", file=sys.stderr)
    return 0 if succeeded else FAILED


async def _ask_prompts(engine: Engine, arguments: argparse.Namespace) -> list[str]:
    """The model's greedy reply to each prompt of --try."""
    system = [{"role": "system", "content": arguments.system}] if arguments.system else []
    replies = []
    for prompt in arguments.prompts or ():
        completion = await engine.chat.completions.create(
            messages=[*system, {"role": "user", "content": prompt}],
            template=arguments.template,
            thinking=arguments.thinking,
            temperature=0,
            max_tokens=TRIAL_REPLY_TOKENS,
        )
        replies.append(completion["choices"][0]["message"]["content"])
    return replies


async def _print_before_and_after(
    engine: Engine, arguments: argparse.Namespace, result: TuneRun, replies_before: list[str]
) -> None:
    if result.method == "lora":
        await engine.set_lora([*(arguments.lora or ()), {"source": result.file}])
    else:
        await engine.set_state(result.file)
    replies_after = await _ask_prompts(engine, arguments)
    for prompt, before, after in zip(arguments.prompts, replies_before, replies_after, strict=True):
        print(f"\nAsked   {printable(prompt)}")
        print(f"Before  {printable(before)}")
        print(f"After   {printable(after)}")


def _parse_names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _parse_share_or_file(text: str) -> float | str:
    """`0.1` or `10%` is a share, and anything else names examples."""
    with suppress(ValueError):
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    return text
