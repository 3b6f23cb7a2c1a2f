"""The format that a request demands of its reply: JSON, or a match of a regular expression."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from rwkv_web.errors import OptionError
from rwkv_web.safe_json import MAX_DEPTH
from rwkv_web.serving.options import OptionReader, conflict, listed, wrong
from rwkv_web.serving.requests.compatibility import require_neutral
from rwkv_web.serving.requests.limits import MAX_SCHEMA_VALUES

_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class Schema:
    """A JSON Schema from a request, as JSON text."""

    text: str
    strict: bool  # whether a keyword that cannot be enforced is refused, or only reported


@dataclass(frozen=True)
class ResponseFormat:
    """A schema, a regular expression or, with neither, plain text."""

    schema: Schema | None = None
    regex: str | None = None

    @property
    def is_text(self) -> bool:
        return self.schema is None and self.regex is None


_TEXT = ResponseFormat()
_FormatReader = Callable[[OptionReader, str], ResponseFormat]


def read_response_format(options: OptionReader) -> ResponseFormat:
    """The format that `response_format`, or another server's option for it, asks for."""
    readers: dict[str, _FormatReader] = {
        "response_format": _read_openai_format,
        "json_schema": _read_schema,  # llama-server
        "format": _read_ollama_format,
        "structured_outputs": _read_vllm_format,
        "guided_json": _read_schema,  # vLLM, before it had structured_outputs
        "guided_regex": _read_regex,
        "guided_choice": _read_choices,
    }
    return _read_one_of(options, readers)


def read_schema(schema: object, strict: bool, name: str) -> Schema:
    """The schema of the option called `name`, given as an object or as JSON text."""
    text = schema if isinstance(schema, str) else json_text(schema, name)
    return Schema(text, strict)


def json_text(value: object, name: str) -> str:
    """The value of the option called `name`, as compact JSON."""
    _check_size(value, name)
    try:
        return json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} is not plain JSON: {error}.", option=name) from None


def _read_one_of(options: OptionReader, readers: dict[str, _FormatReader]) -> ResponseFormat:
    """The format that these options name. If several name one, it must be the same."""
    chosen, chosen_by = _TEXT, ""
    for key, read in readers.items():
        if not options.has(key):
            options.ignore(key)  # so that a misspelling of it is corrected
            continue
        given = read(options, key)
        if given.is_text:
            continue
        if chosen_by and given != chosen:
            raise conflict(chosen_by, options.path(key))
        chosen, chosen_by = given, options.path(key)
    return chosen


def _read_openai_format(options: OptionReader, key: str) -> ResponseFormat:
    given = options.nested(key)
    kind = given.choice("type", None, ("text", "json_object", "json_schema", "regex"))
    if kind == "text":
        response_format = _TEXT
    elif kind == "regex":
        response_format = _read_regex(given, "regex")
    elif kind == "json_object" or given.has("schema"):  # WebLLM and llama-server put one here
        schema = read_schema(given.take("schema", _ANY_OBJECT), True, key)
        response_format = ResponseFormat(schema)
    else:
        wrapper = given.nested("json_schema")
        wrapper.text("name", "")
        wrapper.text("description", "")
        schema = read_schema(wrapper.take("schema", _ANY_OBJECT), wrapper.flag("strict", True), key)
        wrapper.finish()
        response_format = ResponseFormat(schema)
    given.finish()
    return response_format


def _read_ollama_format(options: OptionReader, key: str) -> ResponseFormat:
    value = options.take(key)
    if value == "":
        return _TEXT
    if value == "json":
        value = _ANY_OBJECT
    if not isinstance(value, dict):
        raise wrong(key, '"json" or a JSON Schema', value)
    return ResponseFormat(read_schema(value, True, key))


def _read_vllm_format(options: OptionReader, key: str) -> ResponseFormat:
    given = options.nested(key)
    readers: dict[str, _FormatReader] = {
        "json": _read_schema,
        "json_object": _read_any_object,
        "regex": _read_regex,
        "choice": _read_choices,
    }
    response_format = _read_one_of(given, readers)
    for name in ("grammar", "structural_tag", "whitespace_pattern"):
        require_neutral(given, name, "")
    require_neutral(given, "disable_any_whitespace", False)
    given.ignore("disable_fallback", "disable_additional_properties")
    given.finish()
    return response_format


def _read_schema(options: OptionReader, key: str) -> ResponseFormat:
    return ResponseFormat(read_schema(options.take(key), True, options.path(key)))


def _read_any_object(options: OptionReader, key: str) -> ResponseFormat:
    if options.flag(key):
        return ResponseFormat(read_schema(_ANY_OBJECT, True, key))
    return _TEXT


def _read_regex(options: OptionReader, key: str) -> ResponseFormat:
    return ResponseFormat(regex=options.text(key))


def _read_choices(options: OptionReader, key: str) -> ResponseFormat:
    """A list of allowed replies, as a regular expression."""
    from rwkv_web.text.grammar.regex import escape  # slow to import, and seldom needed

    name, expected = options.path(key), "a list of strings"
    choices = listed(name, options.take(key), expected, MAX_SCHEMA_VALUES)
    if not choices:
        return _TEXT
    if not all(isinstance(each, str) for each in choices):
        raise wrong(name, expected, choices)
    return ResponseFormat(regex="|".join(escape(each) for each in choices))


def _check_size(value: object, name: str) -> None:
    """Refuse a value that is too deep or too large, or that holds itself.

    This goes level by level, because deep recursion overflows Pyodide's stack and ends Python.
    """
    level = [value]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return
        count += sum(len(container) for container in containers)
        if count > MAX_SCHEMA_VALUES:
            raise OptionError(
                f"{name} holds itself, or over {MAX_SCHEMA_VALUES:,} values.",
                option=name,
            )
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    raise OptionError(
        f"{name} holds itself, or is nested over {MAX_DEPTH} levels deep.",
        option=name,
    )
