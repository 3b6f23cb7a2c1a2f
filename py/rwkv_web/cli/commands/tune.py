"""Teach a model from examples, as a tuned state or a LoRA adapter.

Ctrl-C stops the run and writes the result so far. Until a run is complete, OUT.resume holds its
progress of at most half a minute ago, and the same command with --resume goes on from there.

examples:
  rwkv-web tune model.pth chats.jsonl -o state.pth --dry-run
  rwkv-web tune model.pth chats.jsonl -o state.pth --try "Hello!"
  rwkv-web tune model.gguf book.txt -o lora.pth --method lora --rank 16
"""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rwkv_web.cli.console.exit_codes import FAILED, INTERRUPTED
from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.cli.options.examples import (
    add_model_and_data,
    load_model,
    progress_bar,
    reading_options,
    warn,
)
from rwkv_web.cli.options.model import path
from rwkv_web.cli.static_site.contents import files_of, files_of_adapter
from rwkv_web.convert import convert
from rwkv_web.engine import Engine
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.sources.sinks import file_sink

if TYPE_CHECKING:
    from rwkv_web.tuning.reports import TuneEstimate, TuneRun, TuneStep

# The options of `engine.tune`, with their types.
_TRAINING: dict[str, tuple[type, str]] = {
    "steps": (int, "default: three passes over the examples, within 100 to 2,000 steps"),
    "batch": (int, "examples in a step (default: 4)"),
    "learning_rate": (float, "default: 1 for a state, and 0.001 for a LoRA"),
    "final_learning_rate": (float, "default: a tenth of the first"),
    "warmup": (int, "steps over which the rate rises; 0 for none"),
    "clip": (float, "the greatest norm of a gradient; 0 for no limit (default: 1)"),
    "seed": (int, "of the examples' order and a LoRA's start (default: 0)"),
    "held_out_every": (int, "steps between measurements (default: a tenth of the run)"),
    "rank": (int, "of a LoRA (default: 8)"),
    "alpha": (float, "of a LoRA (default: twice the rank)"),
}
SHOWN_EXAMPLES, TRIED_TOKENS = 3, 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [MODEL] DATA -o OUT [--method state|lora] [options]"
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=path,
        metavar="OUT",
        required=True,
        help="a .pth, .safetensors or .st",
    )
    add("--method", type=str.lower, choices=("state", "lora"), help="(default: state)")
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add("--resume", action="store_true", help="go on from OUT.resume")
    add("--dry-run", action="store_true", help="show a few examples and the estimate, and stop")
    add("--try", dest="prompts", action="append", metavar="TEXT", help="ask before and after")
    add = parser.add_argument_group("training").add_argument
    for name, (kind, meaning) in _TRAINING.items():
        add("--" + name.replace("_", "-"), type=kind, metavar="N", help=meaning)
    add("--matrices", type=_names, metavar="A,B", help="for a LoRA, such as att.key,ffn.value")
    add(
        "--held-out",
        type=_share_or_file,
        default=True,
        metavar="SHARE|FILE",
        help="to measure on, and keep the best by (default: a tenth of 20 or more, up to 32)",
    )
    add_model_and_data(parser, length="1024")


async def run(arguments: argparse.Namespace) -> int:
    saved = arguments.output.with_name(arguments.output.name + ".resume")
    await _check_outputs(arguments, saved)
    options = {name: getattr(arguments, name) for name in (*_TRAINING, "method", "matrices")}
    options |= reading_options(arguments) | {"held_out": arguments.held_out}
    options["resume"] = saved.read_bytes() if arguments.resume else None
    async with await load_model(arguments) as engine:
        if arguments.dry_run:
            await _show_examples(engine, arguments)
        estimate = await engine.estimate_tuning(arguments.data, **options)
        warn(estimate.warnings, arguments)
        print(_described(estimate), flush=True)
        if arguments.dry_run:
            return 0
        before = await _answers(engine, arguments)
        result = await _train(engine, arguments.data, options, saved)
        code = await _finish(result, arguments, saved)
        if before and not code:
            await _apply(engine, result, arguments)
            after = await _answers(engine, arguments)
            for texts in zip(arguments.prompts, before, after, strict=True):
                print("\nAsked   {}\nBefore  {}\nAfter   {}".format(*map(printable, texts)))
    return code


async def _check_outputs(arguments: argparse.Namespace, saved: Path) -> None:
    """Whatever would stop the result from being written is found before the long work."""
    output, adapters = arguments.output, [each["source"] for each in arguments.lora or ()]
    endings = {"state": (".state",), "lora": ()}[arguments.method or "state"]
    if output.suffix.lower() not in (endings := (".pth", ".safetensors", ".st", *endings)):
        raise OptionError(f"The result of this method is written as {', '.join(endings)}.")
    inputs = [arguments.model, arguments.data, arguments.state, arguments.tokenizer, *adapters]
    if os.path.isfile(output):  # noqa: PTH113 (false for any bad name)
        inputs += [file for each in adapters for file in await files_of_adapter(each)]
        if arguments.data and os.path.exists(model := os.path.expanduser(arguments.model)):  # noqa: PTH110, PTH111
            inputs += await files_of(Path(model))
    for given in (*inputs, arguments.held_out):
        with suppress(OSError, ValueError):
            if isinstance(given, str | Path) and output.samefile(Path(given).expanduser()):
                raise FileError(f"{output} is an input, which is never overwritten. Name another.")
    if arguments.resume and not saved.is_file():
        raise FileError(f"There is no {saved} to go on from. Leave `resume` out.")
    if arguments.dry_run:
        return
    if not (arguments.resume or arguments.overwrite):
        if os.path.lexists(saved):
            raise FileError(f"{saved} holds a run that was stopped. Use `resume` or `overwrite`.")
        if os.path.isfile(output):  # noqa: PTH113 (false for any bad name)
            raise FileError(f"{output} exists already. Choose another name, or use `overwrite`.")
    with suppress(InterruptedError), file_sink(output, overwrite=True):
        raise InterruptedError  # it could be written, and is left as it was


async def _train(engine: Engine, data: str, options: dict[str, Any], saved: Path) -> "TuneRun":
    async def save(progress: bytes) -> None:
        with file_sink(saved, overwrite=True) as sink:
            await sink.write(progress)

    with progress_bar("steps") as bar, _stop_request() as stop:
        losses: list[float] = []

        def show(step: "TuneStep") -> None:
            if not bar.total:
                bar.total, bar.n, bar.initial = step.steps, step.step - 1, step.step - 1
            bar.set_postfix_str(f"loss {step.loss:.4f}", refresh=False)
            bar.update()
            losses.append(step.loss)
            held = "" if step.held_out_loss is None else f", held out {step.held_out_loss:.4f}"
            if held or step.step % -(-step.steps // 10) == 0 or step.step == step.steps:
                mean = sum(losses) / len(losses)
                bar.write(
                    f"Step {step.step:,} of {step.steps:,}: loss {mean:.4f}{held}", sys.stderr
                )
                losses.clear()

        return await engine.tune(data, on_step=show, on_save=save, signal=stop, **options)


@contextmanager
def _stop_request() -> Iterator[threading.Event]:
    """The first Ctrl-C, `kill` or closed terminal sets it, and a second ends the program."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with ExitStack() as stack:
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # `nohup` is respected
                stack.callback(signal.signal, number, signal.signal(number, request))
        yield stop


async def _finish(result: "TuneRun", arguments: argparse.Namespace, saved: Path) -> int:
    if result.best_step:
        await _write(result, arguments)
        held_out, kept = dict(result.held_out_losses), f"step {result.best_step:,}"
        if result.best_step in held_out:
            kept += f", held-out loss {held_out[0]:.4f} to {held_out[result.best_step]:.4f}"
        size = format_bytes(arguments.output.stat().st_size)
        print(f"Wrote {printable(str(arguments.output))} ({size}): {kept}")
    if not (result.stopped and result.best_step):
        saved.unlink(missing_ok=True)
    warn([result.message] if result.message else [], arguments)
    if result.stopped == "not-finite":
        return FAILED
    if result.stopped and result.best_step:
        print("Stopped. The same command with --resume goes on.", file=sys.stderr)
    return INTERRUPTED if result.stopped else 0


async def _write(result: "TuneRun", arguments: argparse.Namespace) -> None:
    from rwkv_web.tuning.results import result_tensors

    if (ending := arguments.output.suffix.lower()) in (".st", ".state"):
        warn((await convert(result.file, arguments.output, overwrite=True)).warnings, arguments)
        return
    with file_sink(arguments.output, overwrite=True) as sink:
        if ending == ".safetensors":
            await write_safetensors(sink, result_tensors(result), {"format": "pt"})
        else:
            await sink.write(result.file)


async def _show_examples(engine: Engine, arguments: argparse.Namespace) -> None:
    options = reading_options(arguments)
    found = await engine.preview_examples(arguments.data, count=SHOWN_EXAMPLES, **options)
    print("What is scored stands ⟦between brackets⟧.\n")
    for shown in found.shown:
        text = "".join(f"⟦{part.text}⟧" if part.scored else part.text for part in shown.parts)
        print(f"{shown.place}, {shown.tokens:,} tokens{', cut' * shown.cut}: {printable(text)}\n")


def _described(estimate: "TuneEstimate") -> str:
    seconds = estimate.seconds
    time = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    return (
        f"Examples  {estimate.examples:,} to learn from, and {estimate.held_out:,} held out\n"
        f"Steps     {estimate.steps:,} of {estimate.batch:,} examples, training "
        f"{estimate.parameters:,} values\n"
        f"Estimate  {time} and {format_bytes(estimate.memory_bytes)} of memory"
    )


async def _answers(engine: Engine, arguments: argparse.Namespace) -> list[str]:
    settings = {"template": arguments.template, "thinking": arguments.thinking, "temperature": 0}
    settings |= {"presence_penalty": 0, "frequency_penalty": 0, "max_tokens": TRIED_TOKENS}
    replies = [
        await engine.chat.completions.create(messages=[{"role": "user", "content": p}], **settings)
        for p in arguments.prompts or ()
    ]
    return [reply["choices"][0]["message"]["content"] for reply in replies]


async def _apply(engine: Engine, result: "TuneRun", arguments: argparse.Namespace) -> None:
    if result.method == "lora":
        await engine.set_lora([*(arguments.lora or ()), {"source": result.file}])
    else:
        await engine.set_state(result.file)


def _names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _share_or_file(text: str) -> float | str:
    with suppress(ValueError):
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    return text
