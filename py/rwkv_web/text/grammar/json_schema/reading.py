"""From a schema's JSON to its nodes. Every keyword is checked, and none is ignored in silence."""

import math
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from rwkv_web.text.grammar import regex as patterns
from rwkv_web.text.grammar.json_schema.formats import FORMATS, FREE_FORMATS, PATTERN_FORMATS
from rwkv_web.text.grammar.json_schema.numbers import LARGEST, exact, lower_bound
from rwkv_web.text.grammar.json_schema.shapes import (
    ANY_SHAPE,
    NEVER,
    TYPES,
    CountRange,
    ItemSchemas,
    MemberSchemas,
    Nodes,
    SchemaNode,
    SchemaReport,
    ValueShape,
    identity,
    types_of,
)

MAX_SCHEMA_DEPTH = 64
_ENDLESS = 2**53  # a count that no reply reaches, such as the largest 64-bit integer

_ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$comment", "$defs", "definitions", "id", "example", "markdownDescription"),
}
# Pydantic writes gt, ge, lt and le beside a union of numbers.
_LOWS = {"minimum": False, "ge": False, "exclusiveMinimum": True, "gt": True}
_HIGHS = {"maximum": False, "le": False, "exclusiveMaximum": True, "lt": True}
_KEYWORDS_OF_TYPE = {
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("propertyNames", "minProperties", "maxProperties"),
    },
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"},
    "string": {"minLength", "maxLength", "pattern", "format", "contentEncoding"},
    "number": {*_LOWS, *_HIGHS, "multipleOf"},
}
_OWN = {"type", "nullable", "const", "enum", "not"}.union(*_KEYWORDS_OF_TYPE.values())
_SUPPORTED = _OWN | {"$ref", "allOf", "anyOf", "oneOf", "discriminator"}

Json = dict[str, Any]


def read_schema(root: Any, report: SchemaReport) -> SchemaNode:
    return _SchemaReader(root, report).read()


class _SchemaReader:
    def __init__(self, root: Any, report: SchemaReport) -> None:
        self._root = root
        self._report = report
        self._references: dict[str, SchemaNode] = {}
        self._unread: list[tuple[str, Any]] = []

    def read(self) -> SchemaNode:
        root = self._reference("#", "#")
        while self._unread:
            path, schema = self._unread.pop()
            self._references[path].unions.append([self._node(schema, path, 0)])
        return root

    def _node(self, schema: Any, path: str, depth: int) -> SchemaNode:
        if isinstance(schema, bool):
            return SchemaNode(ANY_SHAPE) if schema else NEVER
        if not isinstance(schema, dict):
            self._report.refuse(path, "it must be an object, true or false")
        if depth > MAX_SCHEMA_DEPTH:
            self._report.refuse(path, f"it is nested over {MAX_SCHEMA_DEPTH} deep")
        for keyword in sorted(schema.keys() - _SUPPORTED - _ANNOTATIONS):
            # Below the root, $id would change what references mean.
            if not keyword.startswith("x-") and (keyword, path) != ("$id", "#"):
                self._report.pass_over(path, f"the keyword {keyword[:80]} is not supported")
        depth += 1
        unions = [[node] for node in self._nodes(schema, "allOf", path, depth)]
        if "$ref" in schema:
            unions.insert(0, [self._reference(schema["$ref"], path)])
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                unions.append(self._union(schema, keyword, path, depth))
        shape = self._shape(schema, path, depth) if schema.keys() & _OWN else ANY_SHAPE
        return SchemaNode(shape, unions)

    def _nodes(self, schema: Json, keyword: str, path: str, depth: int) -> list[SchemaNode]:
        entries = enumerate(self._typed(schema, keyword, path, []))
        return [self._node(entry, f"{path}/{keyword}/{index}", depth) for index, entry in entries]

    def _named_nodes(
        self, schema: Json, keyword: str, path: str, depth: int
    ) -> dict[str, SchemaNode]:
        entries = self._typed(schema, keyword, path, {}).items()
        return {key: self._node(entry, f"{path}/{keyword}/{key}", depth) for key, entry in entries}

    def _optional_node(self, schema: Json, keyword: str, path: str, depth: int) -> Nodes:
        return (
            (self._node(schema[keyword], f"{path}/{keyword}", depth),) if keyword in schema else ()
        )

    def _reference(self, target: Any, path: str) -> SchemaNode:
        if not isinstance(target, str) or not (target == "#" or target.startswith("#/")):
            self._report.refuse(path, 'a $ref must point inside the schema, as "#/$defs/name" does')
        if target not in self._references:
            schema = self._root
            try:
                for part in unquote(target).split("/")[1:]:
                    key = part.replace("~1", "/").replace("~0", "~")
                    schema = schema[int(key) if isinstance(schema, list) else key]
            except (LookupError, TypeError, ValueError):
                self._report.refuse(path, f"its $ref {target[:80]} points at nothing")
            self._references[target] = SchemaNode(ANY_SHAPE)
            self._unread.append((target, schema))
        return self._references[target]

    def _union(self, schema: Json, keyword: str, path: str, depth: int) -> list[SchemaNode]:
        options = self._nodes(schema, keyword, path, depth)
        tag = schema.get("discriminator")
        tag = tag.get("propertyName") if isinstance(tag, dict) else tag
        if not isinstance(tag, str | None):
            self._report.refuse(path, "discriminator must have a propertyName")
        if keyword == "anyOf" and tag is None:
            return options
        self._report.spend(path, len(options) ** 2 // 100)
        chosen = []
        for index, option in enumerate(options):
            rivals = (*options[:index], *options[index + 1 :]) if keyword == "oneOf" else ()
            # Pydantic needs the tag, even where a default keeps it out of `required`.
            shape = ValueShape("", rivals=rivals)
            if tag is not None:
                shape = replace(shape, hints=frozenset(["object"]), required=(tag,))
            chosen.append(SchemaNode(ANY_SHAPE, [[option], [SchemaNode(shape)]]))
        return chosen

    def _shape(self, schema: Json, path: str, depth: int) -> ValueShape:
        shape = ValueShape(
            path,
            types=self._types(schema, path),
            hints=frozenset(kind for kind, own in _KEYWORDS_OF_TYPE.items() if schema.keys() & own),
            rivals=self._optional_node(schema, "not", path, depth),
        )
        if "enum" in schema:
            values = self._typed(schema, "enum", path, [])
            shape = replace(shape, values={identity(value): value for value in values})
        if "const" in schema:
            shape &= ValueShape(values={identity(schema["const"]): schema["const"]})
        if "number" in shape.hints:
            shape = replace(shape, **self._number(schema, path))
        if "string" in shape.hints:
            shape = replace(shape, **self._string(schema, path))
        if "array" in shape.hints:
            shape = replace(shape, **self._array(schema, path, depth))
        if "object" in shape.hints:
            shape = replace(shape, **self._object(schema, path, depth))
        return shape

    def _types(self, schema: Json, path: str) -> frozenset[str] | None:
        if "type" not in schema:
            return None
        names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        if not all(name in TYPES for name in names):
            self._report.refuse(path, f"type must be one of {', '.join(TYPES)}, or a list of them")
        implied = ["integer"] if "number" in names else []
        nullable = ["null"] if self._typed(schema, "nullable", path, False) else []
        return frozenset([*names, *implied, *nullable])

    def _number(self, schema: Json, path: str) -> Json:
        bounds = []
        for keywords, sign in ((_LOWS, 1), (_HIGHS, -1)):
            inclusive, _, exclusive, _ = keywords
            given = {keyword: schema[keyword] for keyword in keywords if keyword in schema}
            # Before draft 6, the exclusive keyword was a flag on the other.
            if isinstance(given.get(exclusive), bool) and given.pop(exclusive):
                given[exclusive] = given.pop(inclusive, None)
            edges = [-LARGEST]
            for keyword, value in given.items():
                if "number" not in types_of(value):
                    self._report.refuse(path, f"{keyword} must be a number")
                edges.append(lower_bound(sign * value, keywords[keyword]))
            bounds.append(sign * max(edges))
        step = schema.get("multipleOf", 1)
        if "number" not in types_of(step) or not 0 < step < LARGEST:
            self._report.refuse(path, "multipleOf must be a number above 0")
        step = exact(step) if "multipleOf" in schema else None
        return {"low": bounds[0], "high": bounds[1], "step": step}

    def _string(self, schema: Json, path: str) -> Json:
        given = [self._typed(schema, "pattern", path, "")] if "pattern" in schema else []
        wanted = tuple(pattern for pattern in given if self._is_usable(pattern, path))
        formats = []
        for keyword in ("format", "contentEncoding"):
            name = self._typed(schema, keyword, path, "")
            described = name in PATTERN_FORMATS and (given or "allOf" in schema)
            if described or not name or name in FREE_FORMATS:
                continue
            if name in FORMATS:
                formats.append(name)
            else:
                self._report.pass_over(path, f"the {keyword} {name[:80]} is not supported")
        length = self._counts(schema, "minLength", "maxLength", path)
        return {"length": length, "patterns": wanted, "formats": (*dict.fromkeys(formats),)}

    def _is_usable(self, pattern: str, path: str) -> bool:
        try:
            patterns.parse(pattern)
        except patterns.UnsupportedPatternError as error:
            self._report.pass_over(path, f"in its pattern, {error}")
            return False
        except patterns.PatternError as error:
            self._report.refuse(path, f"its pattern is not a regular expression, as {error}")
        return True

    def _array(self, schema: Json, path: str, depth: int) -> Json:
        is_draft_7 = isinstance(schema.get("items"), list)
        first, rest = ("items", "additionalItems") if is_draft_7 else ("prefixItems", "items")
        items = ItemSchemas(
            self._nodes(schema, first, path, depth), self._optional_node(schema, rest, path, depth)
        )
        return {
            "items": (items,),
            "item_count": self._counts(schema, "minItems", "maxItems", path),
            "unique": self._typed(schema, "uniqueItems", path, False),
        }

    def _object(self, schema: Json, path: str, depth: int) -> Json:
        required = self._typed(schema, "required", path, [])
        if not all(isinstance(key, str) for key in required):
            self._report.refuse(path, "required must be a list of names")
        patterned = self._named_nodes(schema, "patternProperties", path, depth)
        usable = {key: node for key, node in patterned.items() if self._is_usable(key, path)}
        rest = self._optional_node(schema, "additionalProperties", path, depth)
        named = self._named_nodes(schema, "properties", path, depth)
        return {
            "members": (MemberSchemas(named, usable, rest if usable == patterned else ()),),
            "member_count": self._counts(schema, "minProperties", "maxProperties", path),
            "required": (*dict.fromkeys(required),),
            "names": self._optional_node(schema, "propertyNames", path, depth),
        }

    def _counts(self, schema: Json, least: str, most: str, path: str) -> CountRange:
        for keyword in (least, most):
            count = schema.get(keyword, 0)
            if "integer" not in types_of(count) or count < 0:
                self._report.refuse(path, f"{keyword} must be a whole number, 0 or more")
        low, high = int(schema.get(least, 0)), schema.get(most, math.inf)
        return CountRange(min(low, _ENDLESS), high if high < _ENDLESS else math.inf)

    def _typed(self, schema: Json, keyword: str, path: str, default: Any) -> Any:
        """The keyword's value, which must have the type of `default`."""
        if not isinstance(value := schema.get(keyword, default), type(default)):
            kinds = {list: "a list", dict: "an object", str: "a string", bool: "true or false"}
            self._report.refuse(path, f"{keyword} must be {kinds[type(default)]}")
        return value
