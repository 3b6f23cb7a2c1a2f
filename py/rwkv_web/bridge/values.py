"""Converts values, names and errors between Python and JavaScript."""

import dataclasses
import traceback
from typing import Any

import numpy as np
from pyodide.ffi import jsnull, to_js

from rwkv_web.errors import Message, Option, OutOfMemoryError, RwkvError

# The options that the client spells in camel case. OpenAI's keep their spelling.
_CAMEL_CASED = (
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
    "ordinary_limit",
    "save_every",
)


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


_CLIENT_NAMES = {name: camel_case(name) for name in _CAMEL_CASED}
_PYTHON_NAMES = {client: python for python, client in _CLIENT_NAMES.items()}


def with_python_names(options: dict[str, Any]) -> dict[str, Any]:
    """The client's options, spelt as Python's keyword arguments."""
    return {_PYTHON_NAMES.get(name, name): value for name, value in options.items()}


def from_javascript(value: Any) -> Any:
    """Finish what `to_py` began: null is None, undefined is absent, a typed array is NumPy's."""
    if isinstance(value, dict):
        return {name: from_javascript(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [from_javascript(item) for item in value]
    if isinstance(value, memoryview):
        return np.asarray(value)
    return None if value is jsnull else value


def to_javascript(reply: dict[str, Any]) -> tuple[Any, Any]:
    """A reply as a JavaScript object, and the buffers of its arrays, which can be transferred."""
    buffers: list[Any] = []
    prepared = _prepare(reply, buffers)
    return to_js(prepared), to_js(buffers)


def _prepare(value: Any, buffers: list[Any]) -> Any:
    """Ready a value for `to_js`, and add the buffers of its arrays to `buffers`."""
    if dataclasses.is_dataclass(value):
        value = fields_of(value)
    if isinstance(value, dict):
        return {str(name): _prepare(item, buffers) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_prepare(item, buffers) for item in value]
    if isinstance(value, np.ndarray | bytes):
        array = to_js(value if isinstance(value, bytes) else value.ravel())
        buffers.append(array.buffer)
        return array
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Message):
        return value.spell_options(lambda option: f"`{_client_name(option)}`")
    return jsnull if value is None else value


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields under the client's names. Its messages also come in parts."""
    fields = {
        camel_case(field.name): getattr(record, field.name) for field in dataclasses.fields(record)
    }
    if "warnings" in fields:
        fields["warningParts"] = [_parts_of(Message(warning)) for warning in fields["warnings"]]
    if "message" in fields:
        message = fields["message"]
        fields["messageParts"] = None if message is None else _parts_of(Message(message))
    return fields


def describe_failure(failure: Exception) -> dict[str, Any]:
    """What the client needs to make an `RwkvError`. A traceback goes to the console alone."""
    if isinstance(failure, MemoryError) and not isinstance(failure, RwkvError):
        failure = OutOfMemoryError("Python ran out of memory. Try a smaller model or input.")
    if not isinstance(failure, RwkvError):
        traceback.print_exception(failure)
        message = (
            f"rwkv-web failed unexpectedly ({type(failure).__name__}: {failure}). "
            "Please report this, with the details from the browser's console."
        )
        return {"code": "internal", "message": message}

    details = dict(failure.details)
    if "option" in details:
        details["option"] = _client_name(Option(str(details["option"])))
    fields = {"reason": failure.reason, "details": details, "parts": _parts_of(failure.message)}
    return {"code": failure.code, "message": failure.message, "fields": fields}


def _parts_of(message: Message) -> list[str | dict[str, str]]:
    return [
        {"option": _client_name(part)} if isinstance(part, Option) else part
        for part in message.parts
    ]


def _client_name(option: Option) -> str:
    return _CLIENT_NAMES.get(option.name, option.name)
