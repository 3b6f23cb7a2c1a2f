"""The compiler from a schema's shapes to grammar rules."""

import math
import re
from dataclasses import replace

from rwkv_web.errors import OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.text.grammar.json_schema.formats import FORMATS, WIDER_FORMATS
from rwkv_web.text.grammar.json_schema.layout import BOOLEAN, NULL, JsonLayout, quoted, string
from rwkv_web.text.grammar.json_schema.logic import SchemaLogic
from rwkv_web.text.grammar.json_schema.negation import Narrowed, avoid_excluded
from rwkv_web.text.grammar.json_schema.numbers import number_rule
from rwkv_web.text.grammar.json_schema.reader import read_schema
from rwkv_web.text.grammar.json_schema.report import SchemaReport
from rwkv_web.text.grammar.json_schema.shapes import (
    ANY_SHAPE,
    TYPES,
    CountRange,
    Nodes,
    SchemaNode,
    ValueShape,
)
from rwkv_web.text.grammar.json_schema.unique_items import MAX_REQUIRED_BYTES, unique_items
from rwkv_web.text.grammar.positions import shortest, start
from rwkv_web.text.grammar.regex import UnsupportedPatternError, text_rule
from rwkv_web.text.grammar.rules import Alternatives, Reference, Rule, either, length
from rwkv_web.text.grammar.tries import any_literal

MAX_SCHEMA_CHARACTERS = 1_000_000

Shapes = tuple[ValueShape, ...]  # a value may have any one of them

# A lookahead that limits the whole length, as in Zod's host names. As a count it costs no states.
_LENGTH_LOOKAHEAD = re.compile(r"\^\(\?=\.\{(\d{1,9}),(\d{1,9})\}(?:\\\.\?)?\$\)")
_STRING = SchemaNode(ValueShape(path="", types=frozenset(["string"])))
_OBJECT = SchemaNode(ValueShape(types=frozenset(["object"])))
_CONTAINERS = {"object", "array"}


def schema_rule(
    text: str,
    layout: JsonLayout,
    warnings: list[str] | None = None,
    name: str = "The schema",
    only_objects: bool = False,
) -> Rule:
    """The rule for JSON that meets the schema in `text`, which messages call `name`.

    What cannot be enforced is refused or, if there is a list of `warnings`, noted there.
    """
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise OptionError(
            f"{name} has {len(text):,} characters, and the limit is {MAX_SCHEMA_CHARACTERS:,}.",
            reason="too-long",
            size=len(text),
            limit=MAX_SCHEMA_CHARACTERS,
            unit="characters",
        )
    try:
        schema = parse_json(text, parse_float=_finite, parse_constant=_finite)
    except ValueError as error:
        raise OptionError(f"{name} is not valid JSON: {error}.") from None
    report = SchemaReport(name, warnings)
    try:
        with read_schema(schema, report) as root:
            nodes = (root, _OBJECT) if only_objects else (root,)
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
    """The compiler of one schema. Where `canonical` is set, a value gets only one spelling."""

    def __init__(self, layout: JsonLayout, report: SchemaReport) -> None:
        self._layout = layout
        self._report = report
        self._logic = SchemaLogic(report)
        self._table: list[Alternatives] = []
        self._references: dict[Shapes, Reference] = {}
        self._unbuilt: list[Shapes] = []

    def compile(self, nodes: Nodes) -> Rule:
        rule = self._value(nodes)
        while self._unbuilt:
            shapes = self._unbuilt.pop()
            self._references[shapes].options.extend(self._options(shapes))
        return rule

    def _value(self, nodes: Nodes) -> Rule:
        """The rule for a value. Its options are filled in later, so a schema may recurse."""
        shapes = tuple(self._logic.shapes(nodes))
        if ANY_SHAPE in shapes:
            return self._layout.any_value
        if shapes not in self._references:
            self._references[shapes] = Reference(self._table, Alternatives())
            self._unbuilt.append(shapes)
        return (self._references[shapes],)

    def _options(self, shapes: Shapes, canonical: bool = False) -> list[Rule]:
        """A rule for all the listed values, and one for each type of each other shape."""
        constants = [self._layout.constant(value) for value in self._listed_values(shapes)]
        options = [any_literal(constants)] if constants else []
        for shape in shapes:
            self._report.spend(shape.path)
            for kind in _types_to_write(shape):
                narrowed = avoid_excluded(shape, kind, self._logic, self._report)
                if narrowed:
                    options.append(self._of_type(kind, narrowed, canonical))
        return options

    def _listed_values(self, shapes: Shapes) -> list[object]:
        """The values of `enum` and `const` that also meet the rest of their shape."""
        allowed = {
            key: value
            for shape in shapes
            for key, value in (shape.values or {}).items()
            if self._logic.has_shape(value, shape)
        }
        return list(allowed.values())

    def _of_type(self, kind: str, narrowed: Narrowed, canonical: bool) -> Rule:
        shape = narrowed.shape
        match kind:
            case "object":
                return self._object(shape)
            case "array":
                return self._array(shape)
            case "string":
                return self._string(shape, narrowed.unwanted, canonical)
            case "number" | "integer":
                return number_rule(shape.low, shape.high, shape.step_of(kind), canonical)
            case "boolean":
                return BOOLEAN
        return NULL

    def _string(self, shape: ValueShape, unwanted: tuple[str, ...], canonical: bool) -> Rule:
        if not (shape.patterns or shape.formats or unwanted or canonical):
            return string(*shape.length)
        counts = shape.length
        patterns = []
        for pattern in shape.patterns:
            limit = _LENGTH_LOOKAHEAD.match(pattern)
            if limit:
                counts &= CountRange(int(limit[1]), int(limit[2]))
                pattern = "^(?=.*$)" + pattern[limit.end() :]
            patterns.append(pattern)

        def contents(formats: dict[str, str]) -> Rule:
            wanted = (*patterns, *(formats[name] for name in shape.formats))
            return text_rule(wanted, unwanted, counts.least, counts.most, in_json=True)

        try:
            rule = contents(FORMATS)
            if length(rule) == math.inf:
                rule = contents(WIDER_FORMATS)
        except UnsupportedPatternError as error:
            self._report.unenforced(shape.path, f"as for its pattern, {error}")
            return string(*shape.length)
        return quoted(rule)

    def _array(self, shape: ValueShape) -> Rule:
        prefix_size = max((len(schemas.prefix) for schemas in shape.items), default=0)
        if shape.unique and shape.item_count.most > 1:
            rule = None if prefix_size else self._unique_array(shape)
            if rule is not None:
                return rule
            self._report.unenforced(
                shape.path,
                "uniqueItems is supported for strings, numbers and listed values, with no "
                f"prefixItems and under {MAX_REQUIRED_BYTES:,} bytes of required items",
            )
        prefix = [self._value(shape.item_nodes(index)) for index in range(prefix_size)]
        later_item = self._value(shape.item_nodes(prefix_size))
        return self._layout.array(prefix, later_item, *shape.item_count)

    def _unique_array(self, shape: ValueShape) -> Rule | None:
        """The rule for an array whose items all differ, or None if that cannot be enforced."""
        shapes = tuple(self._logic.shapes(shape.item_nodes(0)))
        if shapes == (ANY_SHAPE,):
            shapes = (ValueShape(types=frozenset(TYPES) - _CONTAINERS),)
        if any(kind in _CONTAINERS for each in shapes for kind in _types_to_write(each)):
            return None
        item = start(either(*self._options(shapes, canonical=True)))
        least, most = shape.item_count
        if item and max(least, 1) * shortest(item) > MAX_REQUIRED_BYTES:
            return None
        items = unique_items(item, self._layout.comma, least, most)
        return self._layout.enclosed(b"[]", items, may_be_empty=least == 0)

    def _object(self, shape: ValueShape) -> Rule:
        key_shapes = tuple(self._logic.shapes((*shape.property_names, _STRING)))
        keys = shape.listed_keys
        if all(each.values is not None for each in key_shapes):  # `propertyNames` lists them all
            keys = list(dict.fromkeys([*map(str, self._listed_values(key_shapes)), *keys]))
        least, most = shape.property_count
        if least > max(len(shape.required), 1) and least != len(keys):
            self._report.unenforced(shape.path, "minProperties is above 1 and the required keys")
            least = 1
        if keys:
            return self._record(shape, keys, CountRange(least, most))
        return self._layout.mapping(self._any_entry(shape, key_shapes), least, most)

    def _record(self, shape: ValueShape, keys: list[str], count: CountRange) -> Rule:
        """The rule for an object that has only these keys."""
        required = set(keys) if count.least == len(keys) else set(shape.required)
        if len(required) == count.most:
            keys = [key for key in keys if key in required]
        if max(len(required), count.least) > count.most:
            return either()
        if len(keys) > count.most:
            self._report.unenforced(shape.path, "maxProperties is below the listed keys")
        members = []
        for key in keys:
            allowed = self._logic.meets(key, shape.property_names)
            value = self._value(shape.property_nodes(key)) if allowed else either()
            members.append((key, value, key in required))
        return self._layout.record(members, may_be_empty=count.least == 0)

    def _any_entry(self, shape: ValueShape, key_shapes: Shapes) -> Rule:
        """The rule for any key and its value. Where there are patterns, a key matches just one."""
        patterns = dict.fromkeys(key for schemas in shape.properties for key in schemas.patterned)
        if not patterns:
            nodes = tuple(node for schemas in shape.properties for node in schemas.additional)
            return self._entry(key_shapes, nodes)
        text = ValueShape(shape.path, keyword_types=frozenset(["string"]))
        matching = {pattern: replace(text, patterns=(pattern,)) for pattern in patterns}
        options = []
        for pattern, key_shape in matching.items():
            others = tuple(SchemaNode(each) for each in matching.values() if each is not key_shape)
            only_this = replace(key_shape, excluded=others)
            keys = tuple(only_this & each for each in key_shapes)
            options.append(self._entry(keys, _nodes_for_pattern(shape, pattern)))
        return either(*options)

    def _entry(self, key_shapes: Shapes, value_nodes: Nodes) -> Rule:
        return either(*self._options(key_shapes)) + self._layout.colon + self._value(value_nodes)


def _nodes_for_pattern(shape: ValueShape, pattern: str) -> Nodes:
    """The schemas for the value of a key that matches this pattern and no other."""
    nodes: list[SchemaNode] = []
    for schemas in shape.properties:
        if pattern in schemas.patterned:
            nodes.append(schemas.patterned[pattern])
        else:
            nodes += schemas.additional
    return tuple(nodes)


def _types_to_write(shape: ValueShape) -> list[str]:
    """The types that need a rule. With no `type`, they are those that its keywords constrain."""
    if shape.values is not None:
        return []
    kinds = shape.types
    if kinds is None:
        kinds = shape.keyword_types or frozenset(TYPES)
    if "number" in kinds:
        kinds -= {"integer"}
    return [kind for kind in TYPES if kind in kinds]


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"{text[:40]} is not a finite number")
    return value
