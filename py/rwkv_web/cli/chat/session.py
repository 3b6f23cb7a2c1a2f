"""One terminal chat: its messages and settings, and what each typed line does to them."""

import os
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

from rwkv_web.cli.chat.saved_chats import openai_messages, read_chat, write_chat
from rwkv_web.cli.chat.terminal import Terminal
from rwkv_web.cli.console.streams import has_undecoded_bytes
from rwkv_web.cli.options.replies import SETTINGS, read_setting
from rwkv_web.decoding import not_utf8
from rwkv_web.engine import Engine
from rwkv_web.errors import DeviceLostError, FileError, Option, OptionError
from rwkv_web.loaded.loading import STARTER
from rwkv_web.sources.sinks import check_outputs, resolve_output
from rwkv_web.text.templates import ChatMessage

HELP = '''\
/retry            write the last reply again
/undo             take back the last message and its reply
/reset            start again, with the same system prompt
/system [TEXT]    set the system prompt, or show it; "/system off" removes it
/set [NAME VALUE] change a setting, such as "/set temperature 0.7", or show them all
/save [FILE]      write the chat as JSON; /save! replaces a file that exists
/load FILE        go on with a saved chat
/quit             leave, as Ctrl-D does
Ctrl-C stops a reply. Put """ before and after a message of several lines.
Type // for a message that starts with a slash.'''


class Session:
    """One chat. `settings` are the options of a request that the user has set.

    `model_files` are the inputs that /save must never replace.
    """

    def __init__(
        self,
        terminal: Terminal,
        load_engine: Callable[[], Awaitable[Engine]],
        settings: dict[str, Any],
        system_prompt: str,
        model_files: list[object],
    ) -> None:
        self.ended = False
        self._terminal = terminal
        self._load_engine = load_engine
        self._engine: Engine | None = None  # None again once its GPU has been lost
        self._model_files = list(model_files)
        self._model_defaults: dict[str, Any] = {}
        self._settings = settings
        self._system_prompt = system_prompt
        self._turns: list[ChatMessage] = []
        self._retries = 0  # of the last reply
        self._file: Path | None = None  # where this chat came from or was last saved

    async def start(self) -> None:
        """Load the model and greet the user."""
        self._engine = await self._load_engine()
        self._engine.loaded.require_tokenizer()  # A model without one fails now, not at a message.
        self._model_files += self._engine.loaded.base.checkpoint.sources
        info = self._engine.info
        self._model_defaults = info.defaults
        self._terminal.note(f"{info.name}: RWKV-{info.version} on {info.backend} ({info.device})")
        if info.name == STARTER.name:
            self._terminal.note("This tiny model can only greet you and remember your name.")
        self._terminal.note("/help lists the commands.")

    async def close(self) -> None:
        """Unload the model. The next reply loads it again."""
        if self._engine:
            engine = self._engine
            self._engine = None
            await engine.dispose()

    async def handle(self, line: str) -> None:
        """Answer a message, or carry out a slash command."""
        if has_undecoded_bytes(line):
            raise not_utf8("The input")
        line = line.strip()
        if line.startswith("/") and not line.startswith("//"):
            command, *argument = line.split(maxsplit=1)
            await self._run_command(command.lower(), "".join(argument))
        elif "\0" in line:  # as in UTF-16 with no byte-order mark
            raise not_utf8("The input")
        elif line:
            self._retries = 0
            await self._answer([*self._turns, ChatMessage("user", line.removeprefix("/"))])

    async def _run_command(self, command: str, argument: str) -> None:
        match command, argument:
            case "/retry", "":
                turns = self._turns[: self._last_question_index() + 1]
                self._retries += 1
                await self._answer(turns)
            case "/undo", "":
                del self._turns[self._last_question_index() :]
                self._terminal.note("Took back the last message.")
            case "/reset" | "/clear", "":
                self._turns = []
                self._file = None
                self._terminal.note("Started a new chat.")
            case "/system", "":
                self._terminal.show(self._system_prompt or "There is no system prompt.")
            case "/system", _:
                self._system_prompt = "" if argument.lower() == "off" else argument
            case "/set", "":
                self._show_settings()
            case "/set", _:
                self._change_setting(argument)
            case "/save" | "/save!", _:
                await self._save(argument, overwrite=command == "/save!")
            case "/load", _:
                self._load(argument)
            case "/help" | "/?", _:
                self._terminal.show(HELP)
            case "/quit" | "/exit" | "/bye", "":
                self.ended = True
            case _:
                typed = f"{command} {argument}".strip()
                raise OptionError(f"{typed:.60} is not a command. /help lists them.")

    async def _answer(self, turns: list[ChatMessage]) -> None:
        """Stream the reply to these turns, which then become the chat.

        A refused request changes nothing, and a reply that is cut short is kept as far as it got.
        """
        if self._engine is None:
            self._engine = await self._load_engine()
        stream = await self._engine.chat.completions.create(**self._request(turns), stream=True)
        is_new_question = len(turns) > len(self._turns)
        if is_new_question:  # A retry keeps the old reply until a new one has begun.
            self._turns = turns

        answer = ""
        thought = ""
        finish_reason = None
        try:
            async with aclosing(stream):
                async for chunk in stream:
                    (choice,) = chunk["choices"]
                    finish_reason = choice["finish_reason"]
                    more_thought = choice["delta"].get("reasoning_content", "")
                    more_answer = choice["delta"].get("content", "")
                    thought += more_thought
                    answer += more_answer
                    self._terminal.write_thought(more_thought)
                    self._terminal.write_answer(more_answer)
        except DeviceLostError:
            await self.close()
            raise _device_lost() from None
        finally:
            if answer or thought:
                self._turns = [*turns, ChatMessage("assistant", answer, thought)]
            self._terminal.end_reply()
        if finish_reason == "length":
            self._terminal.warn("The reply reached max_tokens.")

    def _request(self, turns: list[ChatMessage]) -> dict[str, Any]:
        request = dict(self._settings)
        request["messages"] = openai_messages(self._with_system_prompt(turns))
        if "seed" in request:  # The same seed would make a retry write the same reply.
            request["seed"] = (request["seed"] + self._retries) % 2**64
        return request

    def _last_question_index(self) -> int:
        for index in reversed(range(len(self._turns))):
            if self._turns[index].role == "user":
                return index
        raise OptionError("The chat has no message yet. Type one first.")

    def _with_system_prompt(self, turns: list[ChatMessage]) -> list[ChatMessage]:
        if self._system_prompt:
            return [ChatMessage("system", self._system_prompt), *turns]
        return turns

    def _show_settings(self) -> None:
        values = self._model_defaults | self._settings
        rows = [f"{name:<20}{values.get(name, 'not set')}" for name in SETTINGS]
        self._terminal.show("\n".join(rows))

    def _change_setting(self, argument: str) -> None:
        """Take "top_p 0.5", and also a flag's spelling such as "--top-p=0.5"."""
        words = argument.replace("=", " ").split()
        if len(words) != 2:
            raise OptionError("Give a name and a value, as in /set temperature 0.7")
        name = words[0].lower().lstrip("-").replace("-", "_")
        self._settings[name] = read_setting(name, words[1])

    async def _save(self, name: str, overwrite: bool) -> None:
        path = _typed_path(name) if name else self._file
        if path is None:
            raise OptionError("Name the file, as in /save chat.json")
        if not self._turns:
            raise OptionError("The chat has no message yet, so there is nothing to save.")
        check_outputs([path], self._model_files, overwrite=True)

        if self._file and resolve_output(path) == resolve_output(self._file):
            overwrite = True
        if not overwrite and os.path.lexists(resolve_output(path)):
            raise FileError(
                f"{path} exists already. Choose another name, or replace it with /save!",
                reason="exists",
                file=str(path),
            )
        await write_chat(path, self._with_system_prompt(self._turns), overwrite)
        self._file = path
        self._terminal.note(f"Saved the chat to {path}")

    def _load(self, name: str) -> None:
        if not name:
            raise OptionError("Name the file, as in /load chat.json")
        path = _typed_path(name)
        turns = read_chat(path)
        if all(turn.role == "system" for turn in turns):
            raise FileError(f"{path} has only a system prompt. Set that with /system.")

        self._system_prompt = ""
        if turns[0].role == "system":
            self._system_prompt = turns.pop(0).content
        self._turns = turns
        self._file = path
        self._retries = 0
        self._terminal.note(f"Loaded {path}, which ends:")
        for turn in turns[-2:]:
            self._terminal.note(f"{turn.role}: {turn.content}")


def _typed_path(text: str) -> Path:
    """A path as typed, less the quotes that a file manager puts round one that is dropped."""
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    if "\0" in text:
        raise OptionError("A file's name cannot hold a NUL character.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (leaves "~name" alone)


def _device_lost() -> DeviceLostError:
    return DeviceLostError(
        "The GPU was lost. /retry loads the model again. If that keeps happening, start with a "
        "smaller model, with nf4 as ",
        Option("quant"),
        ", or with cpu as ",
        Option("backend"),
        ".",
    )
