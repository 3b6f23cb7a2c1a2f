"""Tools and calls to them, brought from each trainer's spelling to OpenAI's current one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import wrong
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.datasets.rows.keys import finish_nested


@dataclass(frozen=True)
class ToolCall:
    """A call of a tool, in a reply of the training data."""

    name: str
    arguments: str  # the JSON of an object
    id: str | None = None


def take_tool_options(row: Fields) -> dict[str, Any]:
    """A row's tools and its choice among them, as the options of a chat request."""
    tools = []
    for key in ("tools", "functions"):
        for index, tool in enumerate(_as_list(row.take_json(key))):
            tools.append(_read_tool(tool, f"{key}[{index}]"))
    # It limits the calls that a model may write, and is no part of the prompt.
    row.take("parallel_tool_calls")
    choice = row.take("tool_choice", row.take("function_call"))
    if isinstance(choice, Mapping) and "name" in choice:  # OpenAI's older form
        choice = {"type": "function", "function": {"name": choice["name"]}}
    return {"tools": tools or None, "tool_choice": choice or None}


def read_calls(given: object, path: str) -> list[ToolCall]:
    """One call or a list of them, each an object or a string of JSON."""
    return [_read_call(call, path) for call in _as_list(_decoded(given, path))]


def _read_call(given: object, path: str) -> ToolCall:
    call = Fields(_decoded(given, path), path)
    call_id = call.take_text("id") or None
    function = _unwrap_function(call)
    name = function.take_text("name")
    if not name:
        raise function.wrong("name", "the name of a tool", None)
    key = function.first_of(("arguments", "parameters", "args")) or "arguments"
    arguments = _read_arguments(function, key)
    function.take("parsed_arguments")  # the copy that OpenAI's library adds
    finish_nested(function)
    return ToolCall(name, arguments, call_id)


def _read_arguments(function: Fields, key: str) -> str:
    """The arguments as JSON. They may be an object, its JSON, or JSON that was encoded again."""
    given = function.take(key, {})
    arguments = given
    try:
        while isinstance(arguments, str):
            arguments = parse_json(arguments.strip() or "{}", strict=False)
        if isinstance(arguments, Mapping):
            return json.dumps(arguments, allow_nan=False)
    except (TypeError, ValueError):
        pass
    raise function.wrong(key, "a JSON object", given)


def _read_tool(given: object, path: str) -> dict[str, Any]:
    function = _unwrap_function(Fields(_decoded(given, path), path))
    schema_key = function.first_of(("parameters", "input_schema")) or "parameters"
    described = {
        "name": function.take("name"),
        "description": function.take("description"),
        "parameters": function.take_json(schema_key),
    }
    # A chat's prompt shows neither, so they are left out here as they will be there.
    function.take("strict")
    function.take("return")
    finish_nested(function)
    return {"type": "function", "function": described}


def _unwrap_function(outer: Fields) -> Fields:
    """The function of a tool or a call, which OpenAI nests and the others may give bare."""
    kind = outer.take("type", "function")
    if kind != "function":
        raise outer.wrong("type", '"function"', kind)
    if "function" not in outer:
        return outer
    function = Fields(outer.take_json("function"), outer.path_of("function"))
    finish_nested(outer)
    return function


def _decoded(value: object, path: str) -> object:
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value, strict=False)
    except ValueError:
        raise wrong(path, "JSON", value) from None


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
