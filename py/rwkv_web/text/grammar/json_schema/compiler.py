"""The compiler from a schema's shapes to grammar rules."""

import math
import re
from dataclasses import replace

from rwkv_web.cooperative import Pausable
from rwkv_web.errors import OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.text.grammar.budget import Budget
from rwkv_web.text.grammar.json_schema.formats import FORMATS, WIDER_FORMATS
from rwkv_web.text.grammar.json_schema.layout import (
    BOOLEAN,
    NULL,
    JsonLayout,
    Member,
    quoted,
    string,
)
from rwkv_web.text.grammar.json_schema.logic import SchemaLogic
from rwkv_web.text.grammar.json_schema.negation import Narrowed, avoid_excluded
from rwkv_web.text.grammar.json_schema.numbers import number_rule
from rwkv_web.text.grammar.json_schema.reader import SchemaReader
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
from rwkv_web.text.grammar.positions import shortest, start_pausably
from rwkv_web.text.grammar.regex import UnsupportedPatternError, text_rule
from rwkv_web.text.grammar.rules import Alternatives, Reference, Rule, either, length
from rwkv_web.text.grammar.tries import any_literal

MAX_SCHEMA_CHARACTERS = 1_000_000
# In units of a `Budget`.
_WORK_PER_TYPE = 60  # of a value
_WORK_PER_MEMBER = 300  # a property, or an entry of `prefixItems`
_WORK_PER_NUMBER = 1000  # that has bounds or a step
_WORK_PER_VALUE = 15  # that is listed

Shapes = tuple[ValueShape, ...]  # a value may have any one of them

# A lookahead that limits the whole length, as in Zod's host names. As a count it costs no states.
_LENGTH_LOOKAHEAD = re.compile(r"\^\(\?=\.\{(\d{1,9}),(\d{1,9})\}(?:\\\.\?)?\$\)")
_STRING = SchemaNode(ValueShape(path="", types=frozenset(["string"])))
_OBJECT = SchemaNode(ValueShape(types=frozenset(["object"])))
_CONTAINERS = {"object", "array"}


def schema_rule(
    budget: Budget,
    text: str,
    layout: JsonLayout,
    warnings: list[str] | None = None,
    name: str = "The schema",
    only_objects: bool = False,
) -> Pausable[Rule]:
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
    report = SchemaReport(name, warnings, budget)
    reader = SchemaReader(schema, report)
    try:
        root = yield from reader.read_all()
        nodes = (root, _OBJECT) if only_objects else (root,)
        rule = yield from _SchemaCompiler(layout, report).compile(nodes)
    except UnsupportedPatternError as error:  # met while checking a listed value or key
        raise OptionError(f"{name} has a pattern that cannot be enforced: {error}.") from None
    finally:
        reader.unlink()
    first_position = yield from start_pausably(rule)
    if not first_position:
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

    def compile(self, nodes: Nodes) -> Pausable[Rule]:
        rule = self._value(nodes)
        while self._unbuilt:
            shapes = self._unbuilt.pop()
            options = yield from self._options(shapes)
            self._references[shapes].options.extend(options)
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

    def _options(self, shapes: Shapes, canonical: bool = False) -> Pausable[list[Rule]]:
        """A rule for all the listed values, and one for each type of each other shape."""
        constants = [self._layout.constant(value) for value in self._listed_values(shapes)]
        self._report.budget.spend(_WORK_PER_VALUE * len(constants))
        options = [any_literal(constants)] if constants else []
        for shape in shapes:
            self._report.spend(shape.path)
            for kind in _types_to_write(shape):
                narrowed = avoid_excluded(shape, kind, self._logic, self._report)
                if narrowed:
                    self._report.budget.spend(_WORK_PER_TYPE)
                    rule = yield from self._of_type(kind, narrowed, canonical)
                    options.append(rule)
                yield
        # Every token of the reply follows all the options at once, so a wide union costs more.
        self._report.budget.spend(len(options) ** 2)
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

    def _of_type(self, kind: str, narrowed: Narrowed, canonical: bool) -> Pausable[Rule]:
        shape = narrowed.shape
        match kind:
            case "object":
                return (yield from self._object(shape))
            case "array":
                return (yield from self._array(shape))
            case "string":
                return (yield from self._string(shape, narrowed.unwanted, canonical))
            case "number" | "integer":
                bounds = (shape.low, shape.high, shape.step_of(kind))
                self._report.budget.spend_once(bounds, _WORK_PER_NUMBER)
                return number_rule(*bounds, canonical)
            case "boolean":
                return BOOLEAN
        return NULL

    def _string(
        self, shape: ValueShape, unwanted: tuple[str, ...], canonical: bool
    ) -> Pausable[Rule]:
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

        def contents(formats: dict[str, str]) -> Pausable[Rule]:
            wanted = (*patterns, *(formats[name] for name in shape.formats))
            return text_rule(self._report.budget, wanted, unwanted, *counts, in_json=True)

        try:
            rule = yield from contents(FORMATS)
            if length(rule) == math.inf:
                rule = yield from contents(WIDER_FORMATS)
        except UnsupportedPatternError as error:
            self._report.unenforced(shape.path, f"as for its pattern, {error}")
            return string(*shape.length)
        return quoted(rule)

    def _array(self, shape: ValueShape) -> Pausable[Rule]:
        prefix_size = max((len(schemas.prefix) for schemas in shape.items), default=0)
        if shape.unique and shape.item_count.most > 1:
            if not prefix_size:
                rule = yield from self._unique_array(shape)
                if rule is not None:
                    return rule
            self._report.unenforced(
                shape.path,
                "uniqueItems is supported for strings, numbers and listed values, with no "
                f"prefixItems and under {MAX_REQUIRED_BYTES:,} bytes of required items",
            )
        self._report.budget.spend(_WORK_PER_MEMBER * prefix_size)
        prefix = [self._value(shape.item_nodes(index)) for index in range(prefix_size)]
        later_item = self._value(shape.item_nodes(prefix_size))
        return self._layout.array(prefix, later_item, *shape.item_count)

    def _unique_array(self, shape: ValueShape) -> Pausable[Rule | None]:
        """The rule for an array whose items all differ, or None if that cannot be enforced."""
        shapes = tuple(self._logic.shapes(shape.item_nodes(0)))
        if shapes == (ANY_SHAPE,):
            shapes = (ValueShape(types=frozenset(TYPES) - _CONTAINERS),)
        if any(kind in _CONTAINERS for each in shapes for kind in _types_to_write(each)):
            return None
        options = yield from self._options(shapes, canonical=True)
        item = yield from start_pausably(either(*options))
        least, most = shape.item_count
        if item and max(least, 1) * shortest(item) > MAX_REQUIRED_BYTES:
            return None
        items = unique_items(item, self._layout.comma, least, most)
        return self._layout.enclosed(b"[]", items, may_be_empty=least == 0)

    def _object(self, shape: ValueShape) -> Pausable[Rule]:
        key_shapes = tuple(self._logic.shapes((*shape.property_names, _STRING)))
        keys = shape.listed_keys
        if all(each.values is not None for each in key_shapes):  # `propertyNames` lists them all
            keys = list(dict.fromkeys([*map(str, self._listed_values(key_shapes)), *keys]))
        least, most = shape.property_count
        if least > max(len(shape.required), 1) and least != len(keys):
            self._report.unenforced(shape.path, "minProperties is above 1 and the required keys")
            least = 1
        if keys:
            return (yield from self._record(shape, keys, CountRange(least, most)))
        entry = yield from self._any_entry(shape, key_shapes)
        return self._layout.mapping(entry, least, most)

    def _record(self, shape: ValueShape, keys: list[str], count: CountRange) -> Pausable[Rule]:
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
            self._report.budget.spend(_WORK_PER_MEMBER)
            allowed = self._logic.meets(key, shape.property_names)
            value = self._value(self._logic.property_nodes(shape, key)) if allowed else either()
            members.append(Member(key, value, required=key in required))
            yield
        return (yield from self._layout.record(members, may_be_empty=count.least == 0))

    def _any_entry(self, shape: ValueShape, key_shapes: Shapes) -> Pausable[Rule]:
        """The rule for any key and its value. Where there are patterns, a key matches just one."""
        patterns = dict.fromkeys(key for schemas in shape.properties for key in schemas.patterned)
        if not patterns:
            nodes = tuple(node for schemas in shape.properties for node in schemas.additional)
            return (yield from self._entry(key_shapes, nodes))
        text = ValueShape(shape.path, keyword_types=frozenset(["string"]))
        matching = {pattern: replace(text, patterns=(pattern,)) for pattern in patterns}
        options = []
        for pattern, key_shape in matching.items():
            self._report.budget.spend(_WORK_PER_TYPE * len(matching))
            others = tuple(SchemaNode(each) for each in matching.values() if each is not key_shape)
            only_this = replace(key_shape, excluded=others)
            keys = tuple(only_this & each for each in key_shapes)
            entry = yield from self._entry(keys, _nodes_for_pattern(shape, pattern))
            options.append(entry)
        return either(*options)

    def _entry(self, key_shapes: Shapes, value_nodes: Nodes) -> Pausable[Rule]:
        keys = yield from self._options(key_shapes)
        return either(*keys) + self._layout.colon + self._value(value_nodes)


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
