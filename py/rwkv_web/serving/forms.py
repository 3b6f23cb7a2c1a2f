"""The form that a request gives its reply: JSON, a regular expression, or calls to tools."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from rwkv_web.errors import OptionError
from rwkv_web.safe_json import MAX_DEPTH
from rwkv_web.serving.options import OptionReader, listed, wrong

MAX_SCHEMA_VALUES = 100_000
MAX_TOOLS = 128
MAX_TOOL_CHARACTERS = 1_000_000

_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class GivenSchema:
    text: str
    strict: bool  # whether what cannot be enforced is refused, or only reported


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: GivenSchema


@dataclass(frozen=True)
class ReplyForm:
    """All that a reply's grammar depends on."""

    schema: GivenSchema | None = None
    regex: str | None = None
    compact: bool = False
    tools: tuple[Tool, ...] = ()  # those that may be called
    must_call: bool = False
    parallel: bool = True
    follows: Literal["prompt", "label", "thought"] = "prompt"  # the label is "Assistant:"
    turn_stops: tuple[str, ...] = ()  # the chat template's, which a thought may not hold

    @property
    def is_free(self) -> bool:
        return self.allows_words and not self.tools

    @property
    def allows_words(self) -> bool:
        return self.schema is None and self.regex is None and not self.must_call


def read_form(options: OptionReader) -> ReplyForm:
    compact = options.flag("compact_json")
    given = OptionReader(options.take("response_format", {"type": "text"}), "response_format")
    kind = given.choice("type", None, ("text", "json_object", "json_schema", "regex"))
    schema, regex = None, None
    if kind == "regex":
        regex = given.text("regex")
    elif kind == "json_object":  # WebLLM passes a schema here
        schema = _schema(given.take("schema", {"type": "object"}), True, "response_format")
    elif kind == "json_schema":
        inner = OptionReader(given.take("json_schema"), "response_format.json_schema")
        inner.text("name", "")
        inner.text("description", "")
        if (value := inner.take("schema")) is None:
            raise wrong("response_format.json_schema.schema", "a JSON Schema", None)
        schema = _schema(value, inner.flag("strict", True), "response_format")
        inner.finish()
    given.finish()
    return ReplyForm(schema, regex, compact)


def read_tools(options: OptionReader) -> tuple[tuple[Tool, ...], tuple[Tool, ...], bool]:
    """The tools to show the model, those that it may call, and whether it must."""
    entries = listed("tools", options.take("tools", []), "a list of tools", MAX_TOOLS)
    tools: dict[str, Tool] = {}
    size = 0
    for index, entry in enumerate(entries):
        tool = _read_tool(entry, f"tools[{index}]")
        if tools.setdefault(tool.name, tool) is not tool:
            raise OptionError(f"Two tools are named {tool.name}. Give each a name of its own.")
        if (size := size + len(tool.description) + len(tool.parameters.text)) > MAX_TOOL_CHARACTERS:
            raise OptionError(f"The tools have over {MAX_TOOL_CHARACTERS:,} characters in all.")
    mode, names = _read_choice(options.take("tool_choice", "auto"), list(tools))
    if unknown := [name for name in names if name not in tools]:
        raise OptionError(f"tool_choice names {unknown[0][:80]}, which is not among the tools.")
    if mode == "required" and not names:
        raise OptionError("tool_choice requires a call, but there is no tool to call.")
    if mode == "none":
        return (), (), False
    return tuple(tools.values()), tuple(tools[name] for name in names), mode == "required"


def _read_tool(value: object, name: str) -> Tool:
    outer = OptionReader(value, name)
    outer.choice("type", "function", ("function",))
    function = OptionReader(outer.take("function"), f"{name}.function")
    outer.finish()
    if not re.fullmatch(r"[\w.:/-]{1,128}", tool_name := function.text("name")):
        raise wrong(f"{name}.function.name", "1 to 128 letters, digits or _.:/-", tool_name)
    parameters = function.take("parameters") or _NO_PARAMETERS
    if not isinstance(parameters, dict):
        raise wrong(f"{name}.function.parameters", "a JSON Schema", parameters)
    schema = _schema(parameters, function.flag("strict"), name)
    tool = Tool(tool_name, function.text("description", ""), schema)
    function.finish()
    return tool


def _read_choice(value: object, every: list[str]) -> tuple[str, list[str]]:
    """The mode, and the names of the tools that it allows."""
    if isinstance(value, str):
        modes = ("none", "auto", "required")
        return OptionReader({"tool_choice": value}).choice("tool_choice", None, modes), every
    choice = OptionReader(value, "tool_choice")
    if choice.choice("type", "function", ("function", "allowed_tools")) == "function":
        return "required", [_read_named(value, "tool_choice")]
    allowed = OptionReader(choice.take("allowed_tools"), "tool_choice.allowed_tools")
    mode = allowed.choice("mode", "auto", ("auto", "required"))
    name = "tool_choice.allowed_tools.tools"
    entries = listed(name, allowed.take("tools"), "a list of tools", MAX_TOOLS)
    allowed.finish()
    choice.finish()
    return mode, list(dict.fromkeys(_read_named(entry, f"{name}[]") for entry in entries))


def _read_named(value: object, name: str) -> str:
    outer = OptionReader(value, name)
    outer.choice("type", "function", ("function",))
    function = OptionReader(outer.take("function"), f"{name}.function")
    outer.finish()
    return function.text("name")


def _schema(schema: object, strict: bool, owner: str) -> GivenSchema:
    if isinstance(schema, str):
        return GivenSchema(schema, strict)
    _check_nesting(schema, owner)
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise OptionError(f"The schema of {owner} is not plain JSON: {error}.") from None
    return GivenSchema(text, strict)


def _check_nesting(schema: object, owner: str) -> None:
    """Level by level: in Pyodide, writing it out would overflow the stack and end Python."""
    level, values = [schema], 0
    for _ in range(MAX_DEPTH + 1):
        groups = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list | tuple)
        ]
        if not groups:
            return
        if (values := values + sum(map(len, groups))) > MAX_SCHEMA_VALUES:
            raise OptionError(
                f"The schema of {owner} holds itself, or over {MAX_SCHEMA_VALUES:,} values."
            )
        level = [item for group in groups for item in group]
    raise OptionError(
        f"The schema of {owner} holds itself, or is nested over {MAX_DEPTH} levels deep."
    )
