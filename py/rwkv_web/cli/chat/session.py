"""One terminal chat: its messages and settings, and what each typed line does to them."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rwkv_web.cli.chat.files import as_json, read_chat, typed_path, write_chat
from rwkv_web.cli.chat.terminal import Terminal
from rwkv_web.cli.options.replies import SETTINGS, read_setting
from rwkv_web.engine import STARTER, Engine
from rwkv_web.errors import DeviceLostError, FileError, OptionError
from rwkv_web.text.templates import Message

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
    def __init__(
        self,
        terminal: Terminal,
        load: Callable[[], Awaitable[Engine]],
        settings: dict[str, Any],
        system: str,
    ) -> None:
        self.ended = False
        self._terminal, self._load_engine, self._settings = terminal, load, settings
        self._engine: Engine | None = None
        self._defaults: dict[str, Any] = {}
        self._system = system
        self._turns: list[Message] = []
        self._retries = 0
        self._file: Path | None = None  # where this chat came from or was last saved

    async def start(self) -> None:
        engine = self._engine = await self._load_engine()
        await engine.tokenize("")  # A model without a tokenizer says so now, not after a message.
        info = engine.info
        self._defaults = info.defaults
        self._terminal.note(f"{info.name}: RWKV-{info.version} on {info.backend} ({info.device})")
        if info.name == STARTER.name:
            self._terminal.note("This tiny model can only greet you and remember your name.")
        self._terminal.note("/help lists the commands.")

    async def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            await engine.dispose()

    async def handle(self, line: str) -> None:
        line = line.strip()
        if line.startswith("/") and not line.startswith("//"):
            command, *rest = line.split(maxsplit=1)
            await self._command(command.lower(), "".join(rest))
        elif line:
            self._retries = 0
            await self._answer([*self._turns, Message("user", line.removeprefix("/"))])

    async def _command(self, command: str, rest: str) -> None:
        match command, rest:
            case "/retry", "":
                turns = self._turns[: self._last_question() + 1]
                self._retries += 1
                await self._answer(turns)
            case "/undo", "":
                del self._turns[self._last_question() :]
                self._terminal.note("Took back the last message.")
            case "/reset" | "/clear", "":
                self._turns, self._file = [], None
                self._terminal.note("Started a new chat.")
            case "/system", "":
                self._terminal.show(self._system or "There is no system prompt.")
            case "/system", _:
                self._system = "" if rest.lower() == "off" else rest
            case "/set", _:
                self._set(rest.replace("=", " ").split())
            case "/save" | "/save!", _:
                await self._save(typed_path(rest) if rest else self._file, command == "/save!")
            case "/load", _:
                self._load(rest)
            case "/help" | "/?", _:
                self._terminal.show(HELP)
            case "/quit" | "/exit" | "/bye", "":
                self.ended = True
            case _:
                typed = f"{command} {rest}".strip()
                raise OptionError(f"{typed:.60} is not a command. /help lists them.")

    async def _answer(self, turns: list[Message]) -> None:
        """Nothing changes if the request is refused. Whatever gets written is kept."""
        request = {**self._settings, "messages": as_json(self._with_system(turns))}
        if "seed" in request:  # The same seed would make a retry write the same reply.
            request["seed"] = (request["seed"] + self._retries) % 2**64
        engine = self._engine = self._engine or await self._load_engine()
        stream = await engine.chat.completions.create(**request, stream=True)
        if len(turns) > len(self._turns):
            self._turns = turns
        reply, ending = Message("assistant", ""), None
        try:
            async with aclosing(stream):
                async for chunk in stream:
                    (choice,) = chunk["choices"]
                    thought = choice["delta"].get("reasoning_content", "")
                    text, ending = choice["delta"].get("content", ""), choice["finish_reason"]
                    reply = replace(
                        reply, content=reply.content + text, thought=reply.thought + thought
                    )
                    self._terminal.write_thought(thought)
                    self._terminal.write_answer(text)
        except DeviceLostError:
            await self.close()
            raise DeviceLostError(
                "The GPU was lost. /retry loads the model again. If that keeps happening, start "
                "with a smaller model, with nf4 as `quant`, or with cpu as `backend`."
            ) from None
        finally:
            if reply.content or reply.thought:
                self._turns = [*turns, reply]
            self._terminal.end_reply()
        if ending == "length":
            self._terminal.warn("The reply reached max_tokens.")

    def _last_question(self) -> int:
        for index in reversed(range(len(self._turns))):
            if self._turns[index].role == "user":
                return index
        raise OptionError("The chat has no message yet. Type one first.")

    def _with_system(self, turns: list[Message]) -> list[Message]:
        return [Message("system", self._system), *turns] if self._system else turns

    def _set(self, words: list[str]) -> None:
        if len(words) == 2:
            name = words[0].lower().lstrip("-").replace("-", "_")
            self._settings[name] = read_setting(name, words[1])
        elif words:
            raise OptionError("Give a name and a value, as in /set temperature 0.7")
        else:
            values = self._defaults | self._settings
            rows = [f"{name:<20}{values.get(name, 'not set')}" for name in SETTINGS]
            self._terminal.show("\n".join(rows))

    async def _save(self, path: Path | None, overwrite: bool) -> None:
        if path is None:
            raise OptionError("Name the file, as in /save chat.json")
        if not self._turns:
            raise OptionError("The chat has no message yet, so there is nothing to save.")
        await write_chat(path, self._with_system(self._turns), overwrite or path == self._file)
        self._file = path
        self._terminal.note(f"Saved the chat to {path}")

    def _load(self, name: str) -> None:
        if not name:
            raise OptionError("Name the file, as in /load chat.json")
        path = typed_path(name)
        turns = read_chat(path)
        if all(turn.role == "system" for turn in turns):
            raise FileError(f"{path} has only a system prompt. Set that with /system.")
        self._system = turns.pop(0).content if turns[0].role == "system" else ""
        self._turns, self._file, self._retries = turns, path, 0
        self._terminal.note(f"Loaded {path}, which ends:")
        for turn in turns[-2:]:
            self._terminal.note(f"{turn.role}: {turn.content}")
