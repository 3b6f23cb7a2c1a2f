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

from rwkv_web.backends import BACKENDS
from rwkv_web.checkpoint.dialects import LAYOUTS
from rwkv_web.cli.chat.session import Session
from rwkv_web.cli.chat.terminal import Terminal
from rwkv_web.cli.console.exit_codes import FAILED, MISUSED
from rwkv_web.cli.console.text import in_flags
from rwkv_web.cli.options.model import add_cache_option, add_model_options
from rwkv_web.cli.options.replies import SETTINGS, add_settings, given_settings
from rwkv_web.engine import Engine, load
from rwkv_web.errors import OptionError, RwkvError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a checkpoint, its folder, its URL or a catalogue name (default: the starter model, a "
        "tiny demonstration)",
    )
    model = parser.add_argument_group("the model")
    model.add_argument(
        "--backend",
        type=str.lower,
        choices=BACKENDS,
        default="auto",
        help="auto takes a hardware GPU, which needs the gpu extra, or else the CPU",
    )
    add_model_options(model)
    model.add_argument(
        "--layout", choices=LAYOUTS, help="the file's layout, where its tensors leave that open"
    )
    add_cache_option(model)
    replies = parser.add_argument_group(
        "replies", "The defaults are the model's own. In a chat, /set shows and changes them."
    )
    replies.add_argument("--system", default="", metavar="TEXT", help="the system prompt")
    add_settings(replies, SETTINGS)


def run(arguments: argparse.Namespace) -> int:
    terminal = Terminal()
    settings = given_settings(arguments, SETTINGS)
    # The loop runs only while the model works, so that waiting for a line is an ordinary read.
    with asyncio.Runner() as runner:
        session = Session(terminal, partial(_load, arguments, terminal), settings, arguments.system)
        try:
            runner.run(session.start())
            with terminal.surviving_ctrl_c():
                return _converse(session, terminal, runner, arguments)
        finally:
            runner.run(session.close())


def _converse(
    session: Session, terminal: Terminal, runner: asyncio.Runner, arguments: argparse.Namespace
) -> int:
    """A mistake never ends the chat, but a script learns of it from the exit code."""
    code = 0
    while not session.ended and (line := terminal.read()) is not None:
        try:
            runner.run(terminal.stoppable(session.handle(line)))
        except RwkvError as error:
            terminal.warn(in_flags(str(error), arguments))
            code = MISUSED if isinstance(error, OptionError) else FAILED
    return 0 if terminal.interactive else code


async def _load(arguments: argparse.Namespace, terminal: Terminal) -> Engine:
    with terminal.progress() as progress:
        return await load(
            arguments.file,
            backend=arguments.backend,
            quant=arguments.quant or "none",
            lora=arguments.lora,
            lora_alpha=arguments.lora_alpha,
            state=arguments.state,
            tokenizer=arguments.tokenizer,
            layout=arguments.layout,
            cache=not arguments.no_cache,
            on_progress=progress,
        )
