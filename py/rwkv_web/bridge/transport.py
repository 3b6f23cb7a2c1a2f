"""Carries the page's calls to Python and their answers back. It knows no particular call."""

from __future__ import annotations

import asyncio
import inspect
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from rwkv_web.bridge.values import describe_failure, from_javascript, to_javascript
from rwkv_web.engine import Engine
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.serving.journal import Journal, current_journal, undelivered
from rwkv_web.serving.replies import ReplyStream

# A request from the page is seen only when Python yields, and yielding is slow in Safari.
SECONDS_BETWEEN_YIELDS = 0.03
MAX_UNREAD_CHUNKS = 4096  # after so many, a stream waits until the page has read them


class NoModelError(RwkvError):
    """The call needs a model, and none is loaded."""

    code = "no-model"


@dataclass(frozen=True)
class Method:
    """A call that the client can make. `run` takes the `Call`, then the options by name."""

    run: Callable[..., Awaitable[Any]]
    changes_model: bool = False
    uses_model: bool = True

    def conflicts_with(self, other: Method) -> bool:
        """Whether the two must not overlap: both use the model, and one of them changes it."""
        both_use_it = self.uses_model and other.uses_model
        return both_use_it and (self.changes_model or other.changes_model)


class Bridge:
    """The worker's end of the connection: the engine and the calls in progress."""

    def __init__(
        self, post: Callable[..., None], methods: Mapping[str, Method], engine: Engine | None = None
    ) -> None:
        self.post = post
        self.engine = engine
        self._methods = methods
        self._calls: dict[int, Call] = {}

    def receive(self, request: Any) -> None:
        """Act on one message from the page."""
        if request.type == "call":
            self._start(request)
            return
        if request.type == "interrupt":
            if self.engine is not None:  # It waits its turn, so that a call just made has begun.
                asyncio.get_event_loop().call_soon(self.engine.interrupt)
            return

        call = self._calls.get(request.id)
        if call is None:  # it ended while this message was under way
            return
        if request.type == "cancel":
            call.task.cancel()
        elif request.type == "stop":
            call.stop_requested.set()
        elif request.type == "go-on":
            call.page_answered.set()

    async def close(self) -> None:
        """Cancel every call and dispose of the engine, since the page has gone."""
        tasks = [call.task for call in self._calls.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.replace_engine(None)

    def send(self, **reply: Any) -> None:
        self.post(*to_javascript(reply))

    async def replace_engine(self, engine: Engine | None) -> None:
        previous = self.engine
        self.engine = engine
        if previous is not None:
            await asyncio.shield(previous.dispose())

    def _start(self, request: Any) -> None:
        id, method = request.id, self._methods[request.method]
        earlier = [call for call in self._calls.values() if method.conflicts_with(call.method)]
        for call in earlier:
            call.stop_waiting_for_reader()
        call = Call(self, method, request, [call.task for call in earlier])
        self._calls[id] = call
        call.task.add_done_callback(lambda _: self._calls.pop(id))


class Call:
    """One request from the page, answered by a task of its own once `earlier` have ended."""

    def __init__(
        self, bridge: Bridge, method: Method, request: Any, earlier: list[asyncio.Task[None]]
    ) -> None:
        self.bridge = bridge
        self.id = request.id
        self.method = method
        self.page_answered = asyncio.Event()
        self.stop_requested = asyncio.Event()  # end early, with the result so far
        self._waits_for_reader = True
        self._is_streaming = False
        # A tab that shares the model keeps a journal of each stream, for another engine to go on.
        resume = getattr(request, "resume", None)
        self._journal = None if resume is None else Journal(resume.journal)
        self._delivered = 0 if resume is None else resume.delivered
        self.task = asyncio.create_task(self._answer(request.options, earlier))

    @property
    def engine(self) -> Engine:
        if self.bridge.engine is None:
            raise NoModelError("No model is loaded. Call engine.load() first.")
        return self.bridge.engine

    def progress(self, stage: str, done: int, total: int) -> None:
        self.bridge.send(type="progress", id=self.id, stage=stage, done=done, total=total)

    def emit(self, callback: str, value: Any) -> None:
        """Have the page call the option named `callback`, such as `onStep`."""
        self.bridge.send(type="event", id=self.id, name=callback, value=value)

    async def write(self, data: bytes) -> None:
        """Write to the page's stream, and wait, so that a slow disk does not fill the memory."""
        await self._ask(type="write", bytes=bytes(data))

    async def confirm(self) -> None:
        """Return once the page has given up its right to abort. An earlier abort cancels this."""
        await self._ask(type="commit")

    def stop_waiting_for_reader(self) -> None:
        """Let a stream run to its end. Another call waits for it, and it may never be read."""
        self._waits_for_reader = False
        if self._is_streaming:
            self.page_answered.set()

    async def _ask(self, **question: Any) -> None:
        self.page_answered.clear()
        self.bridge.send(id=self.id, **question)
        await self.page_answered.wait()

    async def _answer(self, options: Any, earlier: list[asyncio.Task[None]]) -> None:
        current_journal.set(self._journal)
        if earlier:
            await asyncio.wait(earlier)
        try:
            value = await self._run(from_javascript(options.to_py()))
            self.bridge.send(type="result", id=self.id, value=value)
        except Exception as failure:
            self.bridge.send(type="error", id=self.id, **describe_failure(failure))

    async def _run(self, options: dict[str, Any]) -> Any:
        _check_option_names(self.method, options)
        try:
            value = await self.method.run(self, **options)
        finally:
            if self.method.changes_model:
                engine = self.bridge.engine
                self.bridge.send(type="info", info=None if engine is None else engine.info)
        if isinstance(value, AsyncGenerator | ReplyStream):
            await self._stream(value)
            return None
        return value

    async def _stream(self, chunks: AsyncGenerator[Any] | ReplyStream) -> None:
        self.bridge.send(type="stream", id=self.id)
        self._is_streaming = True
        sent = 0
        last_yield = time.monotonic()
        async with aclosing(chunks), aclosing(self._chunk_messages(chunks)) as messages:
            async for message in messages:
                # One message a token: JSON text is the quickest thing to hand to JavaScript.
                self.bridge.post(json.dumps(message, allow_nan=False))
                sent += 1
                if sent % MAX_UNREAD_CHUNKS == 0 and self._waits_for_reader:
                    await self._ask(type="pause")
                if time.monotonic() - last_yield > SECONDS_BETWEEN_YIELDS:
                    await asyncio.sleep(0)
                    last_yield = time.monotonic()

    async def _chunk_messages(self, chunks: AsyncIterator[Any]) -> AsyncGenerator[tuple[Any, ...]]:
        """Each chunk as the protocol's `Chunk`."""
        if self._journal is None:
            async for chunk in chunks:
                yield self.id, chunk
        else:
            async for chunk, entries in undelivered(chunks, self._journal, self._delivered):
                yield self.id, chunk, entries


def _check_option_names(method: Method, options: dict[str, Any]) -> None:
    """Refuse a missing or unknown option as an OptionError, where Python's would be a TypeError."""
    _call, *parameters = inspect.signature(method.run).parameters.values()
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in options:
            raise OptionError(
                f"The call was refused: missing a required argument: {parameter.name!r}."
            )
    takes_any_option = len(named) < len(parameters)
    unknown = options.keys() - {parameter.name for parameter in named}
    if unknown and not takes_any_option:
        name = min(unknown)
        raise OptionError(
            f"The call was refused: unknown option {name!r}.", reason="unsupported", option=name
        )
