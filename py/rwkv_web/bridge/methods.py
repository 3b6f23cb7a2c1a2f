"""The calls that the JavaScript client can make, each as a function of its `Call` and options.

The options are whatever the page gave, so they are typed `Any`. The engine checks them.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

import rwkv_web
from rwkv_web.bridge.loras import handle_of, is_handle, lora_of
from rwkv_web.bridge.transport import Call, Method, NoModelError
from rwkv_web.bridge.values import fields_of, with_python_names
from rwkv_web.errors import DeviceLostError, OptionError, RwkvError
from rwkv_web.runtime import State

# Calls that need no model


async def _inspect(call: Call, model: Any, layout: Any = None) -> Any:
    return await rwkv_web.inspect(model, layout=layout)


async def _check(
    call: Call,
    model: Any = None,
    lora: Any = None,
    loraAlpha: Any = None,
    state: Any = None,
    tokenizer: Any = None,
    layout: Any = None,
) -> None:
    await rwkv_web.check(
        model, lora=lora, lora_alpha=loraAlpha, state=state, tokenizer=tokenizer, layout=layout
    )


async def _forecast(call: Call, backend: Any = "auto") -> Any:
    return await rwkv_web.forecast(backend)


async def _convert(call: Call, step: str, **options: Any) -> Any:
    from rwkv_web.convert.steps import STEPS

    return await STEPS[step](call, call.progress, **options)


# Calls that change the model


async def _load(call: Call, **options: Any) -> Any:
    options.pop("modelId", None)  # by which tabs compare their models
    engine = await rwkv_web.load(**with_python_names(options), on_progress=call.progress)
    try:
        await call.confirm()
    except BaseException:
        await asyncio.shield(engine.dispose())
        raise
    await call.bridge.replace_engine(engine)
    return engine.info


async def _unload(call: Call) -> None:
    await call.bridge.replace_engine(None)


async def _set_lora(call: Call, lora: Any) -> Any:
    return await call.engine.set_lora(lora, call.progress, confirm=call.confirm)


async def _set_state(call: Call, state: Any = None, layout: Any = None) -> None:
    await call.engine.set_state(state, layout, confirm=call.confirm)


async def _open_session(call: Call, loras: Any, state: Any = None, layout: Any = None) -> Any:
    """Give a tab's session its initial state, and the LoRAs that it had before a failover."""
    engine = call.engine
    if (await engine.diagnostics()).get("lost"):
        raise DeviceLostError("The GPU was lost. Load the model again.")
    await engine.set_state(state, layout)
    for id, options in loras.items():
        with suppress(RwkvError):  # Its file is gone. Only the requests that name it are refused.
            handle_of(await engine.load_lora(**options), id)
    return {"info": engine.info, "adaptedTensors": list(engine.loaded.variant.edits)}


# Calls on the loaded model


async def _load_state(call: Call, source: Any = None, layout: Any = None) -> bytes:
    return (await call.engine.load_state(source, layout)).to_bytes()


async def _load_lora(
    call: Call, source: Any = None, alpha: Any = None, strength: Any = None, blend: Any = None
) -> Any:
    lora = await call.engine.load_lora(source, alpha, strength, blend, call.progress)
    try:
        await call.confirm()
    except BaseException:  # the page never gets its handle
        await call.engine.unload_lora(lora)
        raise
    return handle_of(lora)


async def _unload_lora(call: Call, lora: Any = None) -> None:
    found = lora_of(lora)
    if not is_handle(found):  # or else it is gone already
        await call.engine.unload_lora(found)


async def _save(call: Call) -> None:
    await call.engine.save(call, on_progress=call.progress)


async def _tokenize(call: Call, text: Any) -> Any:
    return await call.engine.tokenize(text)


async def _detokenize(call: Call, tokens: Any) -> Any:
    return await call.engine.detokenize(tokens)


async def _logits(
    call: Call,
    tokens: Any,
    all: Any = False,
    chunk: Any = None,
    state: Any = None,
    lora: Any = None,
) -> Any:
    return await call.engine.logits(
        tokens, all=all, chunk=chunk, state=_state(state), lora=lora_of(lora)
    )


async def _run(
    call: Call,
    tokens: Any = None,
    embeddings: Any = None,
    state: Any = None,
    all: Any = False,
    hidden: Any = False,
    lora: Any = None,
) -> Any:
    width = call.engine.loaded.spec.width
    if isinstance(embeddings, np.ndarray):  # a typed array is flat
        if embeddings.size % width:
            raise OptionError(f"embeddings has {embeddings.size} values, not rows of {width}.")
        embeddings = embeddings.reshape(-1, width)
    result = await call.engine.run(
        tokens=tokens,
        embeddings=embeddings,
        state=_state(state),
        all=all,
        hidden=hidden,
        lora=lora_of(lora),
    )
    return {"logits": result.logits, "hidden": result.hidden, "state": result.state.to_bytes()}


async def _chat(call: Call, /, state: Any = None, sendProgress: Any = False, **request: Any) -> Any:
    request["state"] = _state(state)
    request["lora"] = lora_of(request.get("lora"))
    request["on_progress"] = call.progress if sendProgress else None
    return await call.engine.chat.completions.create(**request)


async def _complete(call: Call, /, state: Any = None, lora: Any = None, **request: Any) -> Any:
    return await call.engine.completions.create(**request, state=_state(state), lora=lora_of(lora))


async def _embed(call: Call, /, lora: Any = None, **request: Any) -> Any:
    return await call.engine.embeddings.create(**request, lora=lora_of(lora))


async def _fetch(call: Call, method: str, path: str, body: Any) -> AsyncGenerator[Any]:
    """An HTTP reply as a stream: the status and headers, and then the body as texts."""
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


async def _export_chat_state(
    call: Call, /, messages: Any = None, state: Any = None, lora: Any = None, **options: Any
) -> Any:
    return await call.engine.export_chat_state(
        messages, **options, state=_state(state), lora=lora_of(lora)
    )


async def _import_chat_state(call: Call, data: Any, state: Any = None, lora: Any = None) -> bool:
    return await call.engine.import_chat_state(_bytes(data), _state(state), lora_of(lora))


async def _tune(call: Call, sendSaves: bool, **options: Any) -> Any:
    run = await call.engine.tune(
        **_tuning_options(options),
        on_step=partial(call.emit, "onStep"),
        on_save=partial(call.emit, "onSave") if sendSaves else None,
        signal=call.stop_requested,
    )
    fields = fields_of(run)
    del fields["tensors"]  # the page gets them as a file
    fields["file"] = run.file
    return fields


async def _estimate_tuning(call: Call, **options: Any) -> Any:
    return await call.engine.estimate_tuning(**_tuning_options(options))


async def _preview_examples(call: Call, **options: Any) -> Any:
    return await call.engine.preview_examples(**_tuning_options(options))


async def _evaluate(call: Call, **options: Any) -> Any:
    return await call.engine.evaluate(**_tuning_options(options), on_progress=call.progress)


async def _benchmark(
    call: Call,
    promptTokens: Any = 128,
    replyTokens: Any = 32,
    rounds: Any = 3,
    profile: Any = False,
    lora: Any = None,
) -> Any:
    return await call.engine.benchmark(
        promptTokens, replyTokens, rounds, call.progress, profile=profile, lora=lora_of(lora)
    )


async def _diagnostics(call: Call) -> Any:
    return await call.engine.diagnostics()


METHODS = {
    "inspect": Method(_inspect, uses_model=False),
    "check": Method(_check, uses_model=False),
    "forecast": Method(_forecast, uses_model=False),
    "convert": Method(_convert, uses_model=False),
    "load": Method(_load, changes_model=True),
    "unload": Method(_unload, changes_model=True),
    "setLora": Method(_set_lora, changes_model=True),
    "setState": Method(_set_state, changes_model=True),
    "loadState": Method(_load_state),
    "loadLora": Method(_load_lora),
    "unloadLora": Method(_unload_lora),
    "save": Method(_save),
    "tokenize": Method(_tokenize),
    "detokenize": Method(_detokenize),
    "logits": Method(_logits),
    "run": Method(_run),
    "chat": Method(_chat),
    "completions": Method(_complete),
    "embeddings": Method(_embed),
    "fetch": Method(_fetch),
    "exportChatState": Method(_export_chat_state),
    "importChatState": Method(_import_chat_state),
    "tune": Method(_tune),
    "estimateTuning": Method(_estimate_tuning),
    "previewExamples": Method(_preview_examples),
    "evaluate": Method(_evaluate),
    "benchmark": Method(_benchmark),
    "diagnostics": Method(_diagnostics),
}

# A tab that shares the model must leave its weights as they are.
SESSION_METHODS = {
    name: method for name, method in METHODS.items() if name not in ("load", "unload", "setLora")
} | {"open": Method(_open_session, changes_model=True)}


def _tuning_options(client_options: dict[str, Any]) -> dict[str, Any]:
    options = with_python_names(client_options)
    options.setdefault("examples", None)  # which the engine refuses by name
    if isinstance(options.get("state"), np.ndarray):  # or else it is a file
        options["state"] = _state(options["state"])
    if "lora" in options:
        options["lora"] = lora_of(options["lora"])
    if options.get("resume") is not None:
        options["resume"] = _bytes(options["resume"])
    return options


def _state(data: Any) -> State | None:
    return None if data is None else _parse_state(_bytes(data))


# A page gives the same states again and again, and each must be checked and hashed.
_parse_state = lru_cache(maxsize=2)(State.from_bytes)


def _bytes(data: Any) -> bytes:
    if not isinstance(data, np.ndarray) or data.dtype != np.uint8:
        raise OptionError("A state must be a Uint8Array, as the engine gave it out.")
    return data.tobytes()
