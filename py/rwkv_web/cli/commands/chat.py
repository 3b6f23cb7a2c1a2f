"""Chat with a model in the terminal, on the GPU or the CPU.

In a chat, /help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves. From a pipe, each line
is a message or a command, and only the answers go to standard output.

examples:
  rwkv-web chat
  rwkv-web chat rwkv7-g1d-0.4b.pth --quant int8 --thinking full
  rwkv-web chat base.pth --lora tuned.pth --lora-alpha 32 --system "Answer briefly."
  echo "My name is Ada." | rwkv-web chat
"""

import argparse
import asyncio
from functools import partial

from rwkv_web.cli.chat.session import Session
from rwkv_web.cli.chat.terminal import Terminal
from rwkv_web.cli.console.exit_codes import exit_code_for
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.cli.console.text import in_flags
from rwkv_web.cli.options.loading import load_with_flags
from rwkv_web.cli.options.model import (
    add_backend_option,
    add_cache_option,
    add_layout_option,
    add_model_options,
)
from rwkv_web.cli.options.replies import SETTINGS, add_settings, given_settings
from rwkv_web.cli.options.values import valid_text
from rwkv_web.engine import Engine
from rwkv_web.errors import RwkvError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a checkpoint, its folder, its URL or a catalogue name (default: the starter model, a "
        "tiny demonstration)",
    )
    model = parser.add_argument_group("the model")
    add_backend_option(model)
    add_model_options(model)
    add_layout_option(model)
    add_cache_option(model)

    replies = parser.add_argument_group(
        "replies", "The defaults are the model's own. In a chat, /set shows and changes them."
    )
    replies.add_argument(
        "--system", type=valid_text, default="", metavar="TEXT", help="the system prompt"
    )
    add_settings(replies, SETTINGS)


def run(arguments: argparse.Namespace) -> int:
    terminal = Terminal()
    settings = given_settings(arguments, SETTINGS)
    model_files = [arguments.file, arguments.lora, arguments.state, arguments.tokenizer]
    session = Session(terminal, partial(_load, arguments), settings, arguments.system, model_files)
    # The event loop runs only while the model works, so waiting for a line is an ordinary read.
    with asyncio.Runner() as runner:
        try:
            runner.run(session.start())
            with terminal.handling_ctrl_c():
                return _read_and_answer(session, terminal, runner, arguments)
        finally:
            runner.run(session.close())


def _read_and_answer(
    session: Session, terminal: Terminal, runner: asyncio.Runner, arguments: argparse.Namespace
) -> int:
    """The chat's loop. A mistake never ends it, but a script learns of one from the exit code."""
    exit_code = 0
    while not session.ended:
        line = terminal.read()
        if line is None:
            break
        try:
            runner.run(terminal.run_until_ctrl_c(session.handle(line)))
        except RwkvError as error:
            terminal.warn(in_flags(error.message, arguments))
            exit_code = exit_code_for(error)
    return 0 if terminal.interactive else exit_code


async def _load(arguments: argparse.Namespace) -> Engine:
    progress = ProgressLine()
    try:
        return await load_with_flags(arguments.file, arguments, progress.show_loading)
    finally:
        progress.clear()
