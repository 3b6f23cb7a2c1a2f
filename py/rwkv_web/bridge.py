"""The Python side of the worker. It runs in Pyodide only; `web/client/protocol.ts` is the wire.

To offer another call, add a line to `METHODS` and one to the client.
"""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import inspect
import json
import time
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import numpy as np
from pyodide.ffi import jsnull, to_js

import rwkv_web
from rwkv_web.errors import OptionError, OutOfMemoryError, RwkvError, rename_options

# A request from the page is seen only when Python yields, and yielding is slow in Safari.
SECONDS_BETWEEN_YIELDS = 0.03

# The options that messages name and the client spells otherwise. OpenAI's keep their spelling.
CAMEL_CASED = (
    "lora_alpha",
    "run_ahead",
    "pad_head",
    "write_tokenizer",
    "prompt_tokens",
    "reply_tokens",
    "learning_rate",
    "final_learning_rate",
    "max_length",
    "held_out",
    "held_out_every",
    "save_every",
)


class NoModelError(RwkvError):
    code = "no-model"


@dataclasses.dataclass(frozen=True)
class Method:
    """`run` takes the `Call`, then the caller's options by name."""

    run: Callable[..., Awaitable[Any]]
    changes_model: bool = False
    uses_model: bool = True


async def _load(call: Call, loraAlpha: Any = None, runAhead: Any = True, **options: Any) -> Any:
    named = {"lora_alpha": loraAlpha, "run_ahead": runAhead, "on_progress": call.progress}
    engine = await rwkv_web.load(**named, **options)
    try:
        await call.consent()
    except BaseException:
        await asyncio.shield(engine.dispose())
        raise
    await call.bridge.replace(engine)
    return engine.info


async def _logits(
    call: Call, tokens: Any, all: Any = False, chunk: Any = None, state: Any = None
) -> Any:
    return await call.engine.logits(tokens, all=all, chunk=chunk, state=_state(state))


async def _run(
    call: Call,
    tokens: Any = None,
    embeddings: Any = None,
    state: Any = None,
    all: Any = False,
    hidden: Any = False,
) -> Any:
    width = call.engine.info.width
    if isinstance(embeddings, np.ndarray):
        if embeddings.size % width:
            raise OptionError(f"embeddings has {embeddings.size} values, not rows of {width}.")
        embeddings = embeddings.reshape(-1, width)
    result = await call.engine.run(
        tokens=tokens, embeddings=embeddings, state=_state(state), all=all, hidden=hidden
    )
    return {"logits": result.logits, "hidden": result.hidden, "state": result.state.to_bytes()}


async def _benchmark(
    call: Call,
    promptTokens: Any = 128,
    replyTokens: Any = 32,
    rounds: Any = 3,
    profile: Any = False,
) -> Any:
    return await call.engine.benchmark(
        promptTokens, replyTokens, rounds, call.progress, profile=profile
    )


async def _convert(call: Call, step: str, **options: Any) -> Any:
    from rwkv_web.convert.steps import STEPS

    return await STEPS[step](call, call.progress, **options)


async def _chat(call: Call, /, state: Any = None, sendProgress: Any = False, **request: Any) -> Any:
    given = {"state": _state(state), "on_progress": call.progress if sendProgress else None}
    return await call.engine.chat.completions.create(**request | given)


async def _fetch(call: Call, method: str, path: str, body: Any) -> AsyncGenerator[Any]:
    """The status and headers, and then the body as texts."""
    from rwkv_web.routes import Routes, error_reply

    try:
        reply = await Routes(call.engine).answer(method, path, body.tobytes())
    except NoModelError as failure:
        reply = error_reply(failure)

    async def parts() -> AsyncGenerator[Any]:
        yield {"status": reply.status, "headers": reply.headers}
        if isinstance(reply.body, str):
            yield reply.body
            return
        async with aclosing(reply.body) as events:
            async for event in events:
                yield event

    return parts()


async def _tune(call: Call, sendSaves: bool, **options: Any) -> Any:
    run = await call.engine.tune(
        **_tuning_options(options),
        on_step=functools.partial(call.tell, "onStep"),
        on_save=functools.partial(call.tell, "onSave") if sendSaves else None,
        signal=call.stopped,
    )
    names = [field.name for field in dataclasses.fields(run) if field.name != "tensors"]
    return {_camel_case(name): getattr(run, name) for name in (*names, "file")}


def _tuning_options(options: dict[str, Any]) -> dict[str, Any]:
    names = {_camel_case(name): name for name in CAMEL_CASED}
    given = {"examples": None} | {names.get(name, name): each for name, each in options.items()}
    if isinstance(given.get("state"), np.ndarray):  # or else it is a file
        given["state"] = _state(given["state"])
    if given.get("resume") is not None:
        given["resume"] = _bytes(given["resume"])
    return given


async def _load_state(call: Call, source: Any = None) -> bytes:
    data: bytes = (await call.engine.load_state(source)).to_bytes()
    return data


def _from_state(choose: Callable[[Any], Callable[..., Awaitable[Any]]]) -> Method:
    """A call on the engine that takes `state`."""
    return Method(
        lambda call, /, state=None, **rest: choose(call.engine)(**rest, state=_state(state))
    )


def _state(data: Any) -> Any:
    return None if data is None else _parse_state(_bytes(data))


# A page gives the same states again and again, and each must be checked and hashed.
_parse_state = functools.lru_cache(maxsize=2)(rwkv_web.State.from_bytes)


def _bytes(data: Any) -> bytes:
    if not isinstance(data, np.ndarray) or data.dtype != np.uint8:
        raise OptionError("A state must be a Uint8Array, as the engine gave it out.")
    return data.tobytes()


METHODS = {
    "inspect": Method(
        lambda call, model, layout=None: rwkv_web.inspect(model, layout=layout), uses_model=False
    ),
    "forecast": Method(lambda call, backend="auto": rwkv_web.forecast(backend), uses_model=False),
    "convert": Method(_convert, uses_model=False),
    "load": Method(_load, changes_model=True),
    "unload": Method(lambda call: call.bridge.replace(None), changes_model=True),
    "setLora": Method(
        lambda call, lora: call.engine.set_lora(lora, call.progress, confirm=call.consent),
        changes_model=True,
    ),
    "setState": Method(
        lambda call, state=None: call.engine.set_state(state, confirm=call.consent),
        changes_model=True,
    ),
    "loadState": Method(_load_state),
    "save": Method(lambda call: call.engine.save(call, on_progress=call.progress)),
    "tokenize": Method(lambda call, text: call.engine.tokenize(text)),
    "detokenize": Method(lambda call, tokens: call.engine.detokenize(tokens)),
    "logits": Method(_logits),
    "run": Method(_run),
    "chat": Method(_chat),
    "completions": _from_state(lambda engine: engine.completions.create),
    "embeddings": Method(lambda call, /, **request: call.engine.embeddings.create(**request)),
    "fetch": Method(_fetch),
    "tune": Method(_tune),
    "estimateTuning": Method(
        lambda call, **options: call.engine.estimate_tuning(**_tuning_options(options))
    ),
    "previewExamples": Method(
        lambda call, **options: call.engine.preview_examples(**_tuning_options(options))
    ),
    "evaluate": Method(
        lambda call, **given: call.engine.evaluate(
            **_tuning_options(given), on_progress=call.progress
        )
    ),
    "exportChatState": _from_state(
        lambda engine: functools.partial(engine.export_chat_state, messages=None)
    ),
    "importChatState": Method(
        lambda call, data, state=None: call.engine.import_chat_state(_bytes(data), _state(state))
    ),
    "benchmark": Method(_benchmark),
    "diagnostics": Method(lambda call: call.engine.diagnostics()),
}


def connect(post: Callable[..., None]) -> Callable[[Any], None]:
    """Takes the worker's function for replies, and gives the one that it calls with requests."""
    return Bridge(post).receive


class Bridge:
    """Holds the loaded model and the calls in progress."""

    def __init__(self, post: Callable[..., None]) -> None:
        self.post = post
        self.engine: Any = None
        self._calls: dict[int, Call] = {}

    def receive(self, request: Any) -> None:
        if request.type == "call":
            self._start(request.id, METHODS[request.method], request.options)
        elif request.type == "interrupt":
            if self.engine is not None:  # It waits its turn, so that a call just made has begun.
                asyncio.get_event_loop().call_soon(self.engine.interrupt)
        elif call := self._calls.get(request.id):
            if request.type == "cancel":
                call.task.cancel()
            elif request.type == "stop":
                call.stopped.set()
            else:
                call.may_go_on.set()

    def send(self, **reply: Any) -> None:
        buffers: list[Any] = []
        self.post(to_js(_outgoing(reply, buffers)), to_js(buffers))

    async def replace(self, engine: Any) -> None:
        previous, self.engine = self.engine, engine
        if previous is not None:
            await asyncio.shield(previous.dispose())

    def _start(self, id: int, method: Method, options: Any) -> None:
        earlier = [
            call.task
            for call in self._calls.values()
            if method.uses_model
            and call.method.uses_model
            and (method.changes_model or call.method.changes_model)
        ]
        call = self._calls[id] = Call(self, id, method, options, earlier)
        call.task.add_done_callback(lambda _: self._calls.pop(id))


class Call:
    """One request from the page, answered by a task of its own once `earlier` have ended."""

    def __init__(
        self,
        bridge: Bridge,
        id: int,
        method: Method,
        options: Any,
        earlier: list[asyncio.Task[None]],
    ) -> None:
        self.bridge = bridge
        self.id = id
        self.method = method
        self.may_go_on, self.stopped = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._answer(options, earlier))

    @property
    def engine(self) -> Any:
        if self.bridge.engine is None:
            raise NoModelError("No model is loaded. Call engine.load() first.")
        return self.bridge.engine

    def progress(self, stage: str, done: int, total: int) -> None:
        self.bridge.send(type="progress", id=self.id, stage=stage, done=done, total=total)

    def tell(self, name: str, value: Any) -> None:
        self.bridge.send(type="event", id=self.id, name=name, value=value)

    async def write(self, data: bytes) -> None:
        """Waits for the page's stream, so that a slow disk does not fill the memory."""
        await self._ask(type="write", bytes=bytes(data))

    async def consent(self) -> None:
        """Returns once the page has given up its right to abort. An earlier abort cancels it."""
        await self._ask(type="commit")

    async def _ask(self, **question: Any) -> None:
        self.may_go_on.clear()
        self.bridge.send(id=self.id, **question)
        await self.may_go_on.wait()

    async def _answer(self, options: Any, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        try:
            value = await self._run(_incoming(options.to_py()))
            self.bridge.send(type="result", id=self.id, value=value)
        except Exception as failure:
            code, message = _describe(failure)
            self.bridge.send(type="error", id=self.id, code=code, message=message)

    async def _run(self, options: dict[str, Any]) -> Any:
        _check_names(self.method, options)
        try:
            value = await self.method.run(self, **options)
        finally:
            if self.method.changes_model:
                engine = self.bridge.engine
                self.bridge.send(type="info", info=None if engine is None else engine.info)
        if not isinstance(value, AsyncGenerator):
            return value
        await self._stream(value)
        return None

    async def _stream(self, chunks: AsyncGenerator[Any, None]) -> None:
        self.bridge.send(type="stream", id=self.id)
        post, yielded = self.bridge.post, time.monotonic()
        async with aclosing(chunks):
            async for chunk in chunks:
                post(json.dumps((self.id, chunk), allow_nan=False))
                if time.monotonic() - yielded > SECONDS_BETWEEN_YIELDS:
                    await asyncio.sleep(0)
                    yielded = time.monotonic()


def _check_names(method: Method, options: dict[str, Any]) -> None:
    try:
        inspect.signature(method.run).bind(None, **options)
    except TypeError as error:
        problem = str(error).replace("got an unexpected keyword argument", "unknown option")
        raise OptionError(f"The call was refused: {problem}.") from None


def _describe(failure: Exception) -> tuple[str, str]:
    """The code and message for the page. A traceback goes to the console alone."""
    if isinstance(failure, RwkvError):
        return failure.code, rename_options(str(failure), _client_name)
    if isinstance(failure, MemoryError):
        return OutOfMemoryError.code, "Python ran out of memory. Try a smaller model or input."
    traceback.print_exception(failure)
    return "internal", (
        f"rwkv-web failed unexpectedly ({type(failure).__name__}: {failure}). "
        "Please report this, with the details from the browser's console."
    )


def _client_name(option: str) -> str | None:
    return f"`{_camel_case(option)}`" if option in CAMEL_CASED else None


def _incoming(value: Any) -> Any:
    """Finishes what `to_py` began: null is None, undefined is absent, a typed array is NumPy's."""
    if isinstance(value, dict):
        return {name: _incoming(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_incoming(item) for item in value]
    if isinstance(value, memoryview):
        return np.asarray(value)
    return None if value is jsnull else value


def _outgoing(value: Any, buffers: list[Any]) -> Any:
    """Readies a value for `to_js`, and adds the buffers of its arrays to `buffers`."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        value = {_camel_case(name): getattr(value, name) for name in names}
    if isinstance(value, dict):
        return {str(name): _outgoing(item, buffers) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_outgoing(item, buffers) for item in value]
    if isinstance(value, np.ndarray | bytes):
        array = to_js(value if isinstance(value, bytes) else value.ravel())
        buffers.append(array.buffer)
        return array
    if isinstance(value, np.generic):
        return value.item()
    return jsnull if value is None else value


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
