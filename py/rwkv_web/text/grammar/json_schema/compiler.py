"""From a schema's shapes to grammar rules."""

import math
import re
from dataclasses import replace

from rwkv_web.errors import OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.text.grammar.json_schema.distinct import MAX_REQUIRED_BYTES, distinct_items
from rwkv_web.text.grammar.json_schema.formats import FORMATS, WIDER_FORMATS
from rwkv_web.text.grammar.json_schema.layout import BOOLEAN, NULL, JsonLayout, quoted, string
from rwkv_web.text.grammar.json_schema.logic import SchemaLogic
from rwkv_web.text.grammar.json_schema.numbers import number_rule
from rwkv_web.text.grammar.json_schema.reading import read_schema
from rwkv_web.text.grammar.json_schema.rivals import keep_apart
from rwkv_web.text.grammar.json_schema.shapes import (
    ANY_SHAPE,
    TYPES,
    CountRange,
    Nodes,
    SchemaNode,
    SchemaReport,
    ValueShape,
)
from rwkv_web.text.grammar.regex import UnsupportedPatternError, text_rule
from rwkv_web.text.grammar.rules import Alternatives, Rule, either, length, shortest, start, words

MAX_SCHEMA_CHARACTERS = 1_000_000

# A limit on the whole length, as in Zod's host names. It costs no states as a count.
_LENGTH_LOOKAHEAD = re.compile(r"\^\(\?=\.\{(\d{1,9}),(\d{1,9})\}(?:\\\.\?)?\$\)")
_STRING = SchemaNode(ValueShape("", types=frozenset(["string"])))


def schema_rule(
    text: str,
    layout: JsonLayout,
    warnings: list[str] | None = None,
    name: str = "The schema",
    only_objects: bool = False,
) -> Rule:
    """What cannot be enforced is refused or, if there is a list of `warnings`, noted there."""
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise OptionError(
            f"{name} has {len(text):,} characters, and the limit is {MAX_SCHEMA_CHARACTERS:,}."
        )
    try:
        root = parse_json(text, parse_float=_finite, parse_constant=_finite)
    except ValueError as error:
        raise OptionError(f"{name} is not valid JSON: {error}.") from None
    report = SchemaReport(name, warnings)
    nodes: Nodes = (read_schema(root, report),)
    if only_objects:
        nodes += (SchemaNode(ValueShape(types=frozenset(["object"]))),)
    try:
        rule = _SchemaCompiler(layout, report).compile(nodes)
    except UnsupportedPatternError as error:  # met while checking a listed value or key
        raise OptionError(f"{name} has a pattern that cannot be enforced: {error}.") from None
    if not start(rule):
        wanted = "object" if only_objects else "value"
        raise OptionError(
            f"No {wanted} can meet {name[0].lower()}{name[1:]}. Check its bounds and required keys."
        )
    return rule


class _SchemaCompiler:
    def __init__(self, layout: JsonLayout, report: SchemaReport) -> None:
        self._layout = layout
        self._report = report
        self._logic = SchemaLogic(report)
        self._choices: dict[tuple[ValueShape, ...], Alternatives] = {}
        self._unbuilt: list[tuple[ValueShape, ...]] = []

    def compile(self, nodes: Nodes) -> Rule:
        rule = self._value(nodes)
        while self._unbuilt:
            shapes = self._unbuilt.pop()
            self._choices[shapes].options += self._options(shapes)
        return rule

    def _value(self, nodes: Nodes) -> Rule:
        """Its options are filled in later, so a schema may refer to itself."""
        shapes = tuple(self._logic.shapes(nodes))
        if ANY_SHAPE in shapes:
            return self._layout.any_value
        if shapes not in self._choices:
            self._choices[shapes] = Alternatives()
            self._unbuilt.append(shapes)
        return (self._choices[shapes],)

    def _options(self, shapes: tuple[ValueShape, ...], tidy: bool = False) -> list[Rule]:
        """If `tidy`, a string or number has one spelling."""
        constants = [self._layout.constant(value) for value in self._constants(shapes)]
        options = [words(constants)] if constants else []
        for shape in shapes:
            self._report.spend(shape.path)
            for kind in _kinds(shape) if shape.values is None else ():
                if apart := keep_apart(shape, kind, self._logic, self._report):
                    options.append(self._typed(kind, *apart, tidy))
        return options

    def _constants(self, shapes: tuple[ValueShape, ...]) -> list[object]:
        allowed = {
            key: value
            for shape in shapes
            for key, value in (shape.values or {}).items()
            if self._logic.has_shape(value, shape)
        }
        return list(allowed.values())

    def _typed(self, kind: str, shape: ValueShape, unwanted: tuple[str, ...], tidy: bool) -> Rule:
        match kind:
            case "object":
                return self._object(shape)
            case "array":
                return self._array(shape)
            case "string":
                return self._string(shape, unwanted, tidy)
            case "number" | "integer":
                return number_rule(shape.low, shape.high, shape.step_of(kind), tidy)
        return BOOLEAN if kind == "boolean" else NULL

    def _string(self, shape: ValueShape, unwanted: tuple[str, ...], tidy: bool) -> Rule:
        if not (shape.patterns or shape.formats or unwanted or tidy):
            return string(*shape.length)
        counts, wanted = shape.length, []
        for pattern in shape.patterns:
            if found := _LENGTH_LOOKAHEAD.match(pattern):
                counts &= CountRange(int(found[1]), int(found[2]))
                pattern = "^(?=.*$)" + pattern[found.end() :]
            wanted.append(pattern)
        try:
            for formats in (FORMATS, WIDER_FORMATS):
                patterns = (*wanted, *(formats[name] for name in shape.formats))
                if length(rule := text_rule(patterns, unwanted, *counts, True)) < math.inf:
                    break
        except UnsupportedPatternError as error:
            self._report.pass_over(shape.path, f"as for its pattern, {error}")
            return string(*shape.length)
        return quoted(rule)

    def _array(self, shape: ValueShape) -> Rule:
        count = max((len(items.first) for items in shape.items), default=0)
        if shape.unique and shape.item_count.most > 1:
            if not count and (rule := self._set(shape)):
                return rule
            self._report.pass_over(
                shape.path,
                "uniqueItems is supported for strings, numbers and listed values, with no "
                f"prefixItems and under {MAX_REQUIRED_BYTES:,} bytes of required items",
            )
        first = [self._value(shape.item(index)) for index in range(count)]
        return self._layout.array(first, self._value(shape.item(count)), *shape.item_count)

    def _set(self, shape: ValueShape) -> Rule | None:
        shapes = tuple(self._logic.shapes(shape.item(0)))
        if shapes == (ANY_SHAPE,):
            shapes = (ValueShape(types=frozenset(TYPES) - {"object", "array"}),)
        kinds = {kind for each in shapes if each.values is None for kind in _kinds(each)}
        if kinds & {"object", "array"}:
            return None
        item = start(either(*self._options(shapes, tidy=True)))
        least, most = shape.item_count
        if item and max(least, 1) * shortest(item) > MAX_REQUIRED_BYTES:
            return None
        items = distinct_items(item, self._layout.comma, least, most)
        return self._layout.enclosed(b"[]", items, not least)

    def _object(self, shape: ValueShape) -> Rule:
        names = tuple(self._logic.shapes((*shape.names, _STRING)))
        keys = shape.listed
        if all(name.values is not None for name in names):
            keys = list(dict.fromkeys([*map(str, self._constants(names)), *keys]))
        least, most = shape.member_count
        required = set(shape.required)
        if least > max(len(required), 1) and least != len(keys):
            self._report.pass_over(shape.path, "minProperties is above 1 and the required keys")
            least = 1
        if not keys:
            return self._layout.mapping(self._entry(shape, names), least, most)
        if least == len(keys):
            required = set(keys)
        if len(required) == most:
            keys = [key for key in keys if key in required]
        if max(len(required), least) > most:
            return either()
        if len(keys) > most:
            self._report.pass_over(shape.path, "maxProperties is below the listed keys")
        members = []
        for key in keys:
            allowed = not shape.names or self._logic.meets(key, shape.names)
            value = self._value(shape.member(key)) if allowed else either()
            members.append((key, value, key in required))
        return self._layout.record(members, not least)

    def _entry(self, shape: ValueShape, names: tuple[ValueShape, ...]) -> Rule:
        """Any key and its value. Where there are patterns, a key matches exactly one."""
        patterns = dict.fromkeys(key for members in shape.members for key in members.patterned)
        if not patterns:
            nodes = tuple(node for members in shape.members for node in members.rest)
            return either(*self._options(names)) + self._layout.colon + self._value(nodes)
        options = []
        for pattern in patterns:
            text = ValueShape(shape.path, hints=frozenset(["string"]))
            others = (SchemaNode(replace(text, patterns=(p,))) for p in patterns if p != pattern)
            key = replace(text, patterns=(pattern,), rivals=tuple(others))
            nodes = tuple(
                node
                for _, patterned, rest in shape.members
                for node in ([patterned[pattern]] if pattern in patterned else rest)
            )
            keys = either(*self._options(tuple(key & name for name in names)))
            options.append(keys + self._layout.colon + self._value(nodes))
        return either(*options)


def _kinds(shape: ValueShape) -> list[str]:
    """The types to write. With no `type`, they are those that its keywords speak of."""
    kinds = shape.types if shape.types is not None else shape.hints or frozenset(TYPES)
    return [
        kind for kind in TYPES if kind in kinds and (kind != "integer" or "number" not in kinds)
    ]


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return value
