"""Keeping a value from meeting a schema that it must not: `not`, or another option of `oneOf`."""

from dataclasses import replace

from rwkv_web.text.grammar.json_schema.logic import SchemaLogic
from rwkv_web.text.grammar.json_schema.shapes import (
    NEVER,
    MemberSchemas,
    SchemaReport,
    ValueShape,
    types_of,
)
from rwkv_web.text.grammar.regex import escape


def keep_apart(
    shape: ValueShape, kind: str, logic: SchemaLogic, report: SchemaReport
) -> tuple[ValueShape, tuple[str, ...]] | None:
    """A narrower shape and patterns to avoid, or None if every value of this type meets a rival."""
    unwanted: list[str] = []
    for rival in (rival for node in shape.rivals for rival in logic.shapes((node,))):
        if _are_apart(shape, rival, kind, logic):
            continue
        if _covers(rival, kind):
            return None
        if kind == "string" and rival.values is not None:
            texts = (value for value in rival.values.values() if "string" in types_of(value))
            unwanted += [f"^{escape(text)}$" for text in texts]
        elif kind == "string" and rival.patterns:
            unwanted.append(rival.patterns[0])
        elif kind == "object" and (narrower := _narrowed(shape, rival, logic)):
            shape = narrower
        else:
            report.pass_over(
                shape.path or rival.path,
                f"oneOf or not rules out the values of {rival.path[:200]}, which cannot be told "
                "from these; anyOf lets options overlap",
            )
    return shape, tuple(unwanted)


def _are_apart(shape: ValueShape, rival: ValueShape, kind: str, logic: SchemaLogic) -> bool:
    if kind == "object" and (listed := shape.listed):
        if not set(listed).issuperset(rival.required):  # no other key is written
            return True
        tags = (key for key in shape.required if _is_constant(shape, key, logic))
        if any(logic.is_empty(shape.member(key) + rival.member(key)) for key in tags):
            return True
    both = replace(shape, rivals=()) & replace(rival, rivals=())
    kinds = ("number", "integer") if kind == "number" else (kind,)
    return all(logic.is_impossible(both, each) for each in kinds)


def _covers(rival: ValueShape, kind: str) -> bool:
    """Whether every value of this type has the rival's shape."""
    if rival.rivals or not rival.allows(kind):
        return False
    if rival.values is not None:
        return kind == "null"
    return ("number" if kind == "integer" else kind) not in rival.hints


def _is_constant(shape: ValueShape, key: str, logic: SchemaLogic) -> bool:
    return all(each.values is not None for each in logic.shapes(shape.member(key)))


def _narrowed(shape: ValueShape, rival: ValueShape, logic: SchemaLogic) -> ValueShape | None:
    """Always write a key whose value tells the two apart, or never one that the rival needs."""
    for key in shape.listed:
        own = shape.member(key)
        if not logic.is_empty(own) and logic.is_empty(own + rival.member(key)):
            return shape & ValueShape(required=(key,))
    for key in rival.required:
        if key not in shape.required:
            return shape & ValueShape(members=(MemberSchemas({key: NEVER}, {}, ()),))
    return None
