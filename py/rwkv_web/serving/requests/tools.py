"""A request's tools: OpenAI's `tools` and `tool_choice`, or its older `functions`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.options import OptionReader, conflict, listed, wrong
from rwkv_web.serving.requests.formats import Schema, read_schema
from rwkv_web.serving.requests.limits import MAX_TOOL_CHARACTERS, MAX_TOOLS

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
_MODES = ("none", "auto", "required")


@dataclass(frozen=True)
class Tool:
    """A function that the model is offered."""

    name: str
    description: str
    parameters: Schema


class ToolSelection(NamedTuple):
    """The tools of one request, and what the model may do with them."""

    shown: tuple[Tool, ...] = ()  # in the prompt
    allowed: tuple[Tool, ...] = ()  # in the reply
    must_call: bool = False
    parallel: bool = True  # whether a reply may make several calls
    is_legacy: bool = False  # given as `functions`, so a call comes back as `function_call`


def read_tools(options: OptionReader) -> ToolSelection:
    """Take the tools, and the choice among them, from a request."""
    tools = _read_definitions(options, "tools")
    functions = _read_definitions(options, "functions")
    if tools and functions:
        raise conflict("tools", "functions")
    if options.has("tool_choice") and options.has("function_call"):
        raise conflict("tool_choice", "function_call")
    offered = tools or functions
    parallel = options.flag("parallel_tool_calls", True)

    key = "function_call" if options.has("function_call") else "tool_choice"
    mode, names = _read_choice(options, key, list(offered))
    for name in names:
        if name not in offered:
            problem = f" names {name[:80]}, which is not among the tools."
            raise OptionError(Option(key), problem, option=key)
    if mode == "required" and not names:
        problem = " requires a call, but there is no tool to call."
        raise OptionError(Option(key), problem, option=key)
    if mode == "none":
        return ToolSelection()
    return ToolSelection(
        shown=tuple(offered.values()),
        allowed=tuple(offered[name] for name in names),
        must_call=mode == "required",
        parallel=parallel and not functions,
        is_legacy=bool(functions),
    )


def _read_definitions(options: OptionReader, key: str) -> dict[str, Tool]:
    """The entries of `tools` or `functions`, by name."""
    entries = listed(key, options.take(key, []), "a list of tools", MAX_TOOLS)
    tools: dict[str, Tool] = {}
    characters = 0
    for index, entry in enumerate(entries):
        name = f"{key}[{index}]"
        definition = options.reader_for(entry, name)
        function = _unwrap_function(definition) if key == "tools" else definition
        tool = _read_function(function, name)
        if tool.name in tools:
            message = f"Two tools are named {tool.name}. Give each a name of its own."
            raise OptionError(message, option=name)
        characters += len(tool.description) + len(tool.parameters.text)
        if characters > MAX_TOOL_CHARACTERS:
            raise OptionError(
                f"The tools have over {MAX_TOOL_CHARACTERS:,} characters in all.",
                reason="too-long",
                option=key,
                size=characters,
                limit=MAX_TOOL_CHARACTERS,
                unit="characters",
            )
        tools[tool.name] = tool
    return tools


def _unwrap_function(tool: OptionReader) -> OptionReader:
    """The inner object of `{"type": "function", "function": {...}}`."""
    tool.choice("type", "function", ("function",))
    function = tool.nested("function")
    tool.ignore("cache_control")
    tool.finish()
    return function


def _read_function(function: OptionReader, place: str) -> Tool:
    name = function.text("name")
    if not _TOOL_NAME.fullmatch(name):
        raise wrong(function.path("name"), "1 to 128 letters, digits or _.:/-", name)
    parameters = function.take("parameters") or _NO_PARAMETERS
    if not isinstance(parameters, dict):
        raise wrong(function.path("parameters"), "a JSON Schema", parameters)
    schema = read_schema(parameters, function.flag("strict"), place)
    description = function.text("description", "")
    function.ignore("cache_control")
    function.finish()
    return Tool(name, description, schema)


def _read_choice(
    options: OptionReader, key: str, offered: Sequence[str]
) -> tuple[str, Sequence[str]]:
    """The mode of `tool_choice` or `function_call`, and the names of the tools that it allows."""
    if isinstance(options.peek(key), str | None):
        return options.choice(key, "auto", _MODES), offered
    choice = options.nested(key)
    if key == "function_call":
        name = choice.text("name")
        choice.finish()
        return "required", [name]
    if choice.choice("type", "function", ("function", "allowed_tools")) == "function":
        return "required", [_unwrap_function(choice).text("name")]

    allowed = choice.nested("allowed_tools")
    mode = allowed.choice("mode", "auto", ("auto", "required"))
    path = allowed.path("tools")
    names = []
    for entry in listed(path, allowed.take("tools"), "a list of tools", MAX_TOOLS):
        name = _unwrap_function(allowed.reader_for(entry, f"{path}[]")).text("name")
        if name not in names:
            names.append(name)
    allowed.finish()
    choice.finish()
    return mode, names
