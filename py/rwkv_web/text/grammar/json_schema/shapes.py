"""What a schema asks of a value, in a form in which two schemas can be combined."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn

from rwkv_web.errors import OptionError
from rwkv_web.text.grammar.freeing import ChainLink
from rwkv_web.text.grammar.json_schema.numbers import LARGEST, common_multiple
from rwkv_web.text.grammar.regex import matches

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_MAX_WORK = 200_000  # combinations and comparisons, a few seconds in a browser


@dataclass(eq=False)
class SchemaNode(ChainLink):
    """A value must meet `shape`, and one option of each union. A lone option is a plain "and"."""

    shape: ValueShape
    unions: list[list[SchemaNode]] = field(default_factory=list)


Nodes = tuple[SchemaNode, ...]  # a value must meet them all


class CountRange(NamedTuple):
    least: int = 0
    most: float = math.inf

    def __and__(self, other: CountRange) -> CountRange:
        return CountRange(max(self.least, other.least), min(self.most, other.most))

    def holds(self, count: int) -> bool:
        return self.least <= count <= self.most


_ANY_COUNT = CountRange()


class ItemSchemas(NamedTuple):
    first: list[SchemaNode]
    rest: Nodes


class MemberSchemas(NamedTuple):
    named: dict[str, SchemaNode]
    patterned: dict[str, SchemaNode]
    rest: Nodes


@dataclass(frozen=True, eq=False)
class ValueShape:
    """A schema with no union at its top."""

    path: str = "#"
    types: frozenset[str] | None = None  # with "number" comes "integer"
    hints: frozenset[str] = frozenset()  # the types that its keywords speak of
    values: dict[str, Any] | None = None  # by `identity`
    rivals: Nodes = ()  # a value must meet none of these
    low: Fraction = -LARGEST
    high: Fraction = LARGEST
    step: Fraction | None = None
    length: CountRange = _ANY_COUNT
    patterns: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    items: tuple[ItemSchemas, ...] = ()
    item_count: CountRange = _ANY_COUNT
    unique: bool = False
    members: tuple[MemberSchemas, ...] = ()
    member_count: CountRange = _ANY_COUNT
    required: tuple[str, ...] = ()
    names: Nodes = ()

    def __and__(self, other: ValueShape) -> ValueShape:
        if self is ANY_SHAPE or other is ANY_SHAPE or self is other:
            return other if self is ANY_SHAPE else self
        types, values, step = self.types, self.values, self.step
        if other.types is not None:
            types = other.types if types is None else types & other.types
        if other.values is not None:
            kept = other.values if values is None else values
            values = {key: value for key, value in kept.items() if key in other.values}
        if other.step is not None:
            step = other.step if step is None else common_multiple(step, other.step)
        return ValueShape(
            path=self.path or other.path,
            types=types,
            hints=self.hints | other.hints,
            values=values,
            rivals=(*dict.fromkeys(self.rivals + other.rivals),),
            low=max(self.low, other.low),
            high=min(self.high, other.high),
            step=step,
            length=self.length & other.length,
            patterns=(*dict.fromkeys(self.patterns + other.patterns),),
            formats=(*dict.fromkeys(self.formats + other.formats),),
            items=(*{id(each): each for each in self.items + other.items}.values(),),
            item_count=self.item_count & other.item_count,
            unique=self.unique or other.unique,
            members=(*{id(each): each for each in self.members + other.members}.values(),),
            member_count=self.member_count & other.member_count,
            required=(*dict.fromkeys(self.required + other.required),),
            names=(*dict.fromkeys(self.names + other.names),),
        )

    def allows(self, kind: str) -> bool:
        return self.types is None or kind in self.types

    def step_of(self, kind: str) -> Fraction | None:
        one = Fraction(1)
        return common_multiple(self.step or one, one) if kind == "integer" else self.step

    def item(self, index: int) -> Nodes:
        found = (each.first[index : index + 1] or each.rest for each in self.items)
        return tuple(node for nodes in found for node in nodes)

    def member(self, key: str) -> Nodes:
        nodes: list[SchemaNode] = []
        for named, patterned, rest in self.members:
            own = [node for pattern, node in patterned.items() if matches(pattern, key)]
            nodes += ([named[key], *own] if key in named else own) or rest
        return tuple(nodes)

    @property
    def listed(self) -> list[str]:
        named = (key for members in self.members for key in members.named)
        return list(dict.fromkeys([*named, *self.required]))


ANY_SHAPE = ValueShape()
NEVER = SchemaNode(ValueShape(types=frozenset()))


def types_of(value: Any) -> set[str]:
    if type(value) in (int, float):
        return {"number"} if value % 1 else {"number", "integer"}
    names = {dict: "object", list: "array", str: "string", bool: "boolean"}
    return {names.get(type(value), "null")}


def identity(value: Any) -> str:
    """The same for values that JSON Schema calls equal, such as 1 and 1.0."""
    if isinstance(value, str):
        return f'"{value}'
    whole = json.loads(json.dumps(value), parse_float=lambda text: _whole(float(text)))
    return json.dumps(whole, sort_keys=True)


def _whole(number: float) -> float:
    return number if number % 1 else int(number)


class SchemaReport:
    """Refuses what cannot be enforced or, if there is a list of `warnings`, notes it there."""

    def __init__(self, name: str, warnings: list[str] | None) -> None:
        self._name = name
        self._warnings = warnings
        self._work = 0

    def refuse(self, path: str, cause: str) -> NoReturn:
        raise OptionError(f"{self._name} cannot be enforced at {path[:200]}: {cause}.")

    def pass_over(self, path: str, cause: str) -> None:
        if self._warnings is None:
            self.refuse(path, f"{cause}. Change it, or set strict: false to pass over it")
        self._warnings.append(f"{self._name} is not enforced at {path[:200]}: {cause}.")

    def spend(self, path: str, work: int = 1) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            self.refuse(path, "its unions combine in too many ways")
