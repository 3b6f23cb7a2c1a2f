"""A subset of JSON Schema (2020-12) as a grammar. A keyword outside it is refused.

Every text that the grammar allows meets the schema. The reverse need not hold: properties come
in the schema's order, and where it lists some, no others are written.
"""

import json
import math
from fractions import Fraction
from typing import Any, NoReturn
from urllib.parse import unquote

from rwkv_web.errors import OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.text import json_grammar as syntax
from rwkv_web.text.grammar import Alternatives, Position, Rule, either, literal, start

MAX_SCHEMA_CHARACTERS = 100_000
MAX_SCHEMA_DEPTH = 64

_ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$comment", "$defs", "definitions"),
}
_NUMBER_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_KEYWORDS_OF_TYPE: dict[str, set[str]] = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"minLength", "maxLength"},
    "number": _NUMBER_KEYWORDS,
    "integer": _NUMBER_KEYWORDS,
    "boolean": set(),
    "null": set(),
}
_STANDALONE = ("$ref", "anyOf", "allOf", "const", "enum")
_SUPPORTED = {"type", *_STANDALONE}.union(*_KEYWORDS_OF_TYPE.values())


def compile_schema(text: str) -> Position:
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise OptionError(
            f"The schema has {len(text):,} characters, and the limit is {MAX_SCHEMA_CHARACTERS:,}."
        )
    try:
        root = parse_json(text, parse_float=_finite, parse_constant=_finite)
    except ValueError as error:
        raise OptionError(f"The schema is not valid JSON: {error}.") from None
    # A prompt never ends in a space, so the model is used to writing one.
    position = start(either((), literal(b" ")) + _Compiler(root).compile())
    if not position:
        raise OptionError("No value can meet the schema. Check its bounds and required keys.")
    return position


class _Compiler:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._references: dict[str, Alternatives] = {}
        self._pending: list[tuple[str, Any]] = []

    def compile(self) -> Rule:
        rule = self._reference("#", "#")
        while self._pending:
            path, schema = self._pending.pop()
            self._references[path].options.append(self._value(schema, path, 0))
        return rule

    def _value(self, schema: Any, path: str, depth: int) -> Rule:
        if isinstance(schema, bool):
            return syntax.any_value() if schema else either()
        if not isinstance(schema, dict):
            _refuse(path, "it must be an object, true or false")
        if depth > MAX_SCHEMA_DEPTH:
            _refuse(path, f"it is nested over {MAX_SCHEMA_DEPTH} deep")
        # Below the root, $id would change what references mean.
        keywords = schema.keys() - _ANNOTATIONS - ({"$id"} if path == "#" else set())
        if unknown := sorted(keywords - _SUPPORTED):
            _refuse(path, f"the keyword {unknown[0][:80]} is not supported; remove it")
        if not keywords:
            return syntax.any_value()
        for keyword in _STANDALONE:
            if keyword in keywords:
                beside = (
                    keywords - {keyword} - ({"type"} if keyword in ("const", "enum") else set())
                )
                if beside:
                    _refuse(path, f"{min(beside)} is not supported beside {keyword}")
                return self._standalone(keyword, schema, path, depth + 1)
        implied = [name for name, own in _KEYWORDS_OF_TYPE.items() if own & keywords]
        types = _types(schema, path, implied)
        return either(*(self._typed(name, schema, path, depth + 1) for name in types))

    def _standalone(self, keyword: str, schema: dict[str, Any], path: str, depth: int) -> Rule:
        if keyword == "$ref":
            return self._reference(schema[keyword], path)
        if keyword in ("const", "enum"):
            values = [schema[keyword]] if keyword == "const" else _list(schema, keyword, path)
            types = set(_types(schema, path, list(_KEYWORDS_OF_TYPE)))
            return either(*(_constant(value) for value in values if types & _types_of(value)))
        options = self._values(schema, keyword, path, depth)
        if keyword == "allOf" and len(options) != 1:
            _refuse(path, "allOf is supported with one entry only")
        return either(*options)

    def _values(self, schema: dict[str, Any], keyword: str, path: str, depth: int) -> list[Rule]:
        entries = enumerate(_list(schema, keyword, path))
        return [self._value(entry, f"{path}/{keyword}/{index}", depth) for index, entry in entries]

    def _reference(self, target: Any, path: str) -> Rule:
        if not isinstance(target, str) or not (target == "#" or target.startswith("#/")):
            _refuse(path, 'a $ref must point inside the schema, as "#/$defs/name" does')
        if target not in self._references:
            schema = self._root
            try:
                for part in unquote(target).split("/")[1:]:
                    key = part.replace("~1", "/").replace("~0", "~")
                    schema = schema[int(key) if isinstance(schema, list) else key]
            except (LookupError, TypeError, ValueError):
                _refuse(path, f"its $ref {target[:80]} points at nothing")
            self._references[target] = Alternatives()
            self._pending.append((target, schema))
        return (self._references[target],)

    def _typed(self, name: str, schema: dict[str, Any], path: str, depth: int) -> Rule:
        match name:
            case "object":
                return self._object(schema, path, depth)
            case "array":
                first = self._values(schema, "prefixItems", path, depth)
                item = self._value(schema.get("items", True), f"{path}/items", depth)
                return syntax.array(first, item, *_counts(schema, "minItems", "maxItems", path))
            case "string":
                return syntax.string(*_counts(schema, "minLength", "maxLength", path))
            case "number" | "integer" if _NUMBER_KEYWORDS & schema.keys():
                lows = _bounds(schema, "minimum", "exclusiveMinimum", path)
                highs = _bounds(schema, "maximum", "exclusiveMaximum", path)
                return syntax.number_between(lows, highs, whole=name == "integer")
        plain = {"number": syntax.NUMBER, "integer": syntax.INTEGER, "boolean": syntax.BOOLEAN}
        return plain.get(name, syntax.NULL)

    def _object(self, schema: dict[str, Any], path: str, depth: int) -> Rule:
        properties, required = schema.get("properties", {}), _list(schema, "required", path)
        if not isinstance(properties, dict) or not all(isinstance(key, str) for key in required):
            _refuse(path, "properties must be an object, and required a list of names")
        other = self._value(
            schema.get("additionalProperties", True), f"{path}/additionalProperties", depth
        )
        values = {
            key: self._value(entry, f"{path}/properties/{key}", depth)
            for key, entry in properties.items()
        } | {key: other for key in required if key not in properties}
        if not values:
            return syntax.mapping(other)
        needed = set(required)
        return syntax.record([(_constant(k), value, k in needed) for k, value in values.items()])


def _constant(value: Any) -> Rule:
    return literal(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace"))


def _types(schema: dict[str, Any], path: str, default: list[str]) -> list[str]:
    names = schema.get("type", default)
    names = names if isinstance(names, list) else [names]
    if not all(isinstance(name, str) and name in _KEYWORDS_OF_TYPE for name in names):
        _refuse(path, f"type must be one of {', '.join(_KEYWORDS_OF_TYPE)}, or a list of them")
    return list(dict.fromkeys(names))


def _types_of(value: Any) -> set[str]:
    if type(value) in (int, float):
        return {"number"} if value % 1 else {"number", "integer"}
    return {
        {dict: "object", list: "array", str: "string", bool: "boolean"}.get(type(value), "null")
    }


def _list(schema: dict[str, Any], keyword: str, path: str) -> list[Any]:
    entries = schema.get(keyword, [])
    if not isinstance(entries, list):
        _refuse(path, f"{keyword} must be a list")
    return entries


def _counts(schema: dict[str, Any], least: str, most: str, path: str) -> tuple[int, float]:
    for keyword in (least, most):
        count = schema.get(keyword, 0)
        if "integer" not in _types_of(count) or not 0 <= count <= 2**53:
            _refuse(path, f"{keyword} must be a whole number from 0 to 2^53")
    return int(schema.get(least, 0)), schema.get(most, math.inf)


def _bounds(
    schema: dict[str, Any], inclusive: str, exclusive: str, path: str
) -> list[syntax.Bound]:
    bounds = []
    for keyword in schema.keys() & {inclusive, exclusive}:
        if "number" not in _types_of(schema[keyword]):
            _refuse(path, f"{keyword} must be a number")
        bounds.append(syntax.Bound(Fraction(repr(schema[keyword])), keyword == exclusive))
    return bounds


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return value


def _refuse(path: str, cause: str) -> NoReturn:
    raise OptionError(f"The schema cannot be enforced at {path[:200]}: {cause}.")
