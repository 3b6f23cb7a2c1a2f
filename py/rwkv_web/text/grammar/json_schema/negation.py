"""`not` and `oneOf`: narrowing a shape until none of its values can meet an excluded schema."""

from dataclasses import replace
from typing import NamedTuple

from rwkv_web.text.grammar.json_schema.logic import SchemaLogic
from rwkv_web.text.grammar.json_schema.report import SchemaReport
from rwkv_web.text.grammar.json_schema.shapes import NEVER, PropertySchemas, ValueShape, types_of
from rwkv_web.text.grammar.regex import escape


class Narrowed(NamedTuple):
    """A shape that is safe to write, so long as a string matches none of `unwanted`."""

    shape: ValueShape
    unwanted: tuple[str, ...]


def avoid_excluded(
    shape: ValueShape, kind: str, logic: SchemaLogic, report: SchemaReport
) -> Narrowed | None:
    """The shape narrowed for values of one type, or None if all of those are excluded."""
    unwanted: list[str] = []
    excluded_shapes = (each for node in shape.excluded for each in logic.shapes((node,)))
    for excluded in excluded_shapes:
        if _are_disjoint(shape, excluded, kind, logic):
            continue
        if _covers_type(excluded, kind):
            return None
        if kind == "string" and excluded.values is not None:
            texts = (value for value in excluded.values.values() if "string" in types_of(value))
            unwanted += [f"^{escape(text)}$" for text in texts]
        elif kind == "string" and excluded.patterns:
            unwanted.append(excluded.patterns[0])  # to miss one pattern is to miss the schema
        elif kind == "object" and (narrower := _narrow_object(shape, excluded, logic)):
            shape = narrower
        else:
            report.unenforced(
                shape.path or excluded.path,
                f"oneOf or not rules out the values of {excluded.path[:200]}, which cannot be told "
                "from these; anyOf lets options overlap",
            )
    return Narrowed(shape, tuple(unwanted))


def _are_disjoint(shape: ValueShape, other: ValueShape, kind: str, logic: SchemaLogic) -> bool:
    """Whether it can be proved that no value of this type written for `shape` has `other`."""
    listed = shape.listed_keys if kind == "object" else []
    if listed:
        if not set(listed).issuperset(other.required):  # no other key is written
            return True
        tags = (key for key in shape.required if _has_listed_values(shape, key, logic))
        if any(_conflict_at(key, shape, other, logic) for key in tags):
            return True
    both = replace(shape, excluded=()) & replace(other, excluded=())
    kinds = ("number", "integer") if kind == "number" else (kind,)
    return all(logic.is_impossible(both, each) for each in kinds)


def _covers_type(shape: ValueShape, kind: str) -> bool:
    """Whether every value of this type has the shape."""
    if shape.excluded or not shape.allows(kind):
        return False
    if shape.values is not None:
        return kind == "null"
    keyword_type = "number" if kind == "integer" else kind
    return keyword_type not in shape.keyword_types


def _has_listed_values(shape: ValueShape, key: str, logic: SchemaLogic) -> bool:
    return all(each.values is not None for each in logic.shapes(logic.property_nodes(shape, key)))


def _conflict_at(key: str, shape: ValueShape, other: ValueShape, logic: SchemaLogic) -> bool:
    """Whether no value of this property suits both shapes."""
    return logic.is_empty(logic.property_nodes(shape, key) + logic.property_nodes(other, key))


def _narrow_object(shape: ValueShape, other: ValueShape, logic: SchemaLogic) -> ValueShape | None:
    """Always write a key whose value tells the two apart, or never one that `other` requires."""
    for key in shape.listed_keys:
        can_be_written = not logic.is_empty(logic.property_nodes(shape, key))
        if can_be_written and _conflict_at(key, shape, other, logic):
            return shape & ValueShape(required=(key,))
    for key in other.required:
        if key not in shape.required:
            return shape & ValueShape(properties=(PropertySchemas({key: NEVER}, {}, ()),))
    return None
