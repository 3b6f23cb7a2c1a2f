"""What a schema asks of a value, in a form in which two schemas can be intersected."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

from rwkv_web.text.grammar.json_schema.numbers import LARGEST, common_multiple

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

T = TypeVar("T")


@dataclass(eq=False)
class SchemaNode:
    """A schema or subschema. A value must have `shape`, and meet one option of each union.

    `anyOf` and `oneOf` are unions. A `$ref`, and each entry of `allOf`, is a union of one option.
    """

    shape: ValueShape
    unions: list[list[SchemaNode]] = field(default_factory=list)

    def define(self, read: SchemaNode) -> None:
        """Fill in a node that was handed out before its schema had been read."""
        self.shape = read.shape
        self.unions = read.unions


Nodes = tuple[SchemaNode, ...]  # a value must meet them all


class CountRange(NamedTuple):
    """Bounds on a number of characters, items or properties. `&` intersects two."""

    least: int = 0
    most: float = math.inf

    def __and__(self, other: CountRange) -> CountRange:
        return CountRange(max(self.least, other.least), min(self.most, other.most))

    def holds(self, count: int) -> bool:
        return self.least <= count <= self.most


_ANY_COUNT = CountRange()


@dataclass(frozen=True, eq=False)
class ItemSchemas:
    """One schema's `prefixItems` and `items`."""

    prefix: list[SchemaNode]
    rest: Nodes


@dataclass(frozen=True, eq=False)
class PropertySchemas:
    """One schema's `properties`, `patternProperties` and `additionalProperties`."""

    named: dict[str, SchemaNode]
    patterned: dict[str, SchemaNode]
    additional: Nodes


@dataclass(frozen=True, eq=False)
class ValueShape:
    """The constraints of a schema that has no union at its top. `&` intersects two."""

    path: str = "#"  # the JSON pointer for messages, or "" for a shape that no schema wrote
    types: frozenset[str] | None = None  # with "number" comes "integer"
    keyword_types: frozenset[str] = frozenset()  # the types that its keywords constrain
    values: dict[str, Any] | None = None  # of `enum` or `const`, by their `value_key`
    excluded: Nodes = ()  # by `not` or `oneOf`: a value must meet none of these
    # Numbers
    low: Fraction = -LARGEST
    high: Fraction = LARGEST
    step: Fraction | None = None
    # Strings
    length: CountRange = _ANY_COUNT
    patterns: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    # Arrays
    items: tuple[ItemSchemas, ...] = ()
    item_count: CountRange = _ANY_COUNT
    unique: bool = False
    # Objects
    properties: tuple[PropertySchemas, ...] = ()
    property_count: CountRange = _ANY_COUNT
    required: tuple[str, ...] = ()
    property_names: Nodes = ()

    def __and__(self, other: ValueShape) -> ValueShape:
        if self is ANY_SHAPE:
            return other
        if other is ANY_SHAPE or other is self:
            return self
        types, values, step = self.types, self.values, self.step
        if other.types is not None:
            types = other.types if types is None else types & other.types
        if other.values is not None:
            candidates = other.values if values is None else values
            values = {key: value for key, value in candidates.items() if key in other.values}
        if other.step is not None:
            step = other.step if step is None else common_multiple(step, other.step)
        return ValueShape(
            path=self.path or other.path,
            types=types,
            keyword_types=self.keyword_types | other.keyword_types,
            values=values,
            excluded=without_repeats(self.excluded + other.excluded),
            low=max(self.low, other.low),
            high=min(self.high, other.high),
            step=step,
            length=self.length & other.length,
            patterns=without_repeats(self.patterns + other.patterns),
            formats=without_repeats(self.formats + other.formats),
            items=without_repeats(self.items + other.items),
            item_count=self.item_count & other.item_count,
            unique=self.unique or other.unique,
            properties=without_repeats(self.properties + other.properties),
            property_count=self.property_count & other.property_count,
            required=without_repeats(self.required + other.required),
            property_names=without_repeats(self.property_names + other.property_names),
        )

    def allows(self, kind: str) -> bool:
        """Whether `type` allows this type."""
        return self.types is None or kind in self.types

    def step_of(self, kind: str) -> Fraction | None:
        """What a "number" or an "integer" must be a multiple of, if anything."""
        if kind != "integer":
            return self.step
        return common_multiple(self.step or Fraction(1), Fraction(1))

    def item_nodes(self, index: int) -> Nodes:
        """The schemas that the item at this index must meet."""
        nodes: list[SchemaNode] = []
        for schemas in self.items:
            nodes += [schemas.prefix[index]] if index < len(schemas.prefix) else schemas.rest
        return tuple(nodes)

    def property_nodes(self, key: str, matches: Callable[[str, str], bool]) -> Nodes:
        """The schemas that this property's value must meet. `matches` finds a pattern in a key."""
        nodes: list[SchemaNode] = []
        for schemas in self.properties:
            own = [schemas.named[key]] if key in schemas.named else []
            own += [node for pattern, node in schemas.patterned.items() if matches(pattern, key)]
            nodes += own or schemas.additional
        return tuple(nodes)

    @property
    def listed_keys(self) -> list[str]:
        """The keys that `properties` or `required` name, in the schema's order."""
        named = (key for schemas in self.properties for key in schemas.named)
        return list(dict.fromkeys([*named, *self.required]))


ANY_SHAPE = ValueShape()
NEVER = SchemaNode(ValueShape(types=frozenset()))


def without_repeats(entries: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(entries))


def types_of(value: Any) -> set[str]:
    """The JSON Schema types that a value has. A whole number has two."""
    if type(value) in (int, float):
        return {"number"} if value % 1 else {"number", "integer"}
    names = {dict: "object", list: "array", str: "string", bool: "boolean"}
    return {names.get(type(value), "null")}


def value_key(value: Any) -> str:
    """A string that is the same for values that JSON Schema calls equal, such as 1 and 1.0."""
    if isinstance(value, str):
        return f'"{value}'  # most values, and no other key starts with a quote
    with_integers = json.loads(json.dumps(value), parse_float=_integer_if_whole)
    return json.dumps(with_integers, sort_keys=True)


def _integer_if_whole(text: str) -> float:
    number = float(text)
    return number if number % 1 else int(number)
