"""The reader of a schema's JSON. Every keyword is checked, and none is ignored in silence."""

import math
from collections import deque
from dataclasses import replace
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

from rwkv_web.cooperative import Pausable
from rwkv_web.text.grammar import regex
from rwkv_web.text.grammar.json_schema.formats import FORMATS, FREE_FORMATS, PATTERN_FORMATS
from rwkv_web.text.grammar.json_schema.numbers import LARGEST, exact, lower_bound
from rwkv_web.text.grammar.json_schema.report import SchemaReport
from rwkv_web.text.grammar.json_schema.shapes import (
    ANY_SHAPE,
    NEVER,
    TYPES,
    CountRange,
    ItemSchemas,
    Nodes,
    PropertySchemas,
    SchemaNode,
    ValueShape,
    types_of,
    value_key,
    without_repeats,
)
from rwkv_web.text.grammar.regex.parser import MAX_PATTERN_CHARACTERS

MAX_SCHEMA_DEPTH = 64
_ENDLESS = 2**53  # a count that no reply reaches, such as the largest 64-bit integer
_PAIRS_PER_UNIT_OF_WORK = 100  # of a `oneOf`, each of whose options excludes all the others
# In units of a `Budget`.
_WORK_PER_NODE = 30
_WORK_PER_PATTERN_CHARACTER = 10

_ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$comment", "$defs", "definitions", "id", "example", "markdownDescription"),
}
# The inclusive and the exclusive keyword, and then Pydantic's, which it writes beside a union.
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "ge", "gt")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "le", "lt")
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum", "gt", "exclusiveMaximum", "lt"}
_KEYWORDS_OF_TYPE = {
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("propertyNames", "minProperties", "maxProperties"),
    },
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"},
    "string": {"minLength", "maxLength", "pattern", "format", "contentEncoding"},
    "number": {*_LOWER_BOUNDS, *_UPPER_BOUNDS, "multipleOf"},
}
_SHAPE_KEYWORDS = {"type", "nullable", "const", "enum", "not"}.union(*_KEYWORDS_OF_TYPE.values())
_SUPPORTED = _SHAPE_KEYWORDS | {"$ref", "allOf", "anyOf", "oneOf", "discriminator"}

Json = dict[str, Any]


class SchemaReader:
    """Reads a parsed schema into nodes. Call `unlink` once they are no longer needed.

    Subschemas and the targets of `$ref` wait in a queue, so reading needs no recursion, and can
    pause after each.
    """

    def __init__(self, root: Any, report: SchemaReport) -> None:
        self.report = report
        self._root = root
        self._targets: dict[str, SchemaNode] = {}
        self._unread: deque[tuple[SchemaNode, _KeywordReader]] = deque()

    def read_all(self) -> Pausable[SchemaNode]:
        """The root node."""
        root = self.node_at("#", "#")
        while self._unread:
            node, keywords = self._unread.popleft()
            node.define(keywords.node())
            yield
        return root

    def node_for(self, schema: Any, path: str, depth: int) -> SchemaNode:
        """The node for a subschema. It is empty until that has been read."""
        if isinstance(schema, bool):
            return SchemaNode(ANY_SHAPE) if schema else NEVER
        if not isinstance(schema, dict):
            self.report.refuse(path, "it must be an object, true or false")
        if depth > MAX_SCHEMA_DEPTH:
            self.report.refuse(path, f"it is nested over {MAX_SCHEMA_DEPTH} deep")
        self.report.budget.spend(_WORK_PER_NODE)
        node = SchemaNode(ANY_SHAPE)
        self._unread.append((node, _KeywordReader(schema, path, depth, self)))
        return node

    def node_at(self, pointer: Any, path: str) -> SchemaNode:
        """The node for the `$ref` at `path`. It is empty until its target has been read."""
        if not isinstance(pointer, str) or not (pointer == "#" or pointer.startswith("#/")):
            self.report.refuse(path, 'a $ref must point inside the schema, as "#/$defs/name" does')
        if pointer not in self._targets:
            target = self.node_for(self._resolve(pointer, path), pointer, 0)
            self._targets[pointer] = SchemaNode(ANY_SHAPE, [[target]])
        return self._targets[pointer]

    def unlink(self) -> None:
        """Cut every chain of references: freeing a long one would overflow Pyodide's stack."""
        for node in self._targets.values():
            node.unions.clear()

    def _resolve(self, pointer: str, path: str) -> Any:
        schema = self._root
        try:
            for part in unquote(pointer).split("/")[1:]:
                key = part.replace("~1", "/").replace("~0", "~")
                schema = schema[int(key) if isinstance(schema, list) else key]
        except (LookupError, TypeError, ValueError):
            self.report.refuse(path, f"its $ref {pointer[:80]} points at nothing")
        return schema


class _KeywordReader:
    """The reader of one schema object, which lies at the JSON pointer `path`."""

    def __init__(self, schema: Json, path: str, depth: int, reader: SchemaReader) -> None:
        self._schema = schema
        self._path = path
        self._depth = depth
        self._reader = reader
        self._report = reader.report

    def node(self) -> SchemaNode:
        schema = self._schema
        for keyword in sorted(schema.keys() - _SUPPORTED - _ANNOTATIONS):
            # Below the root, $id would change what references mean.
            is_harmless = keyword.startswith("x-") or (keyword == "$id" and self._path == "#")
            if not is_harmless:
                self._report.unenforced(self._path, f"the keyword {keyword[:80]} is not supported")
        unions = [[node] for node in self._list_of_nodes("allOf")]
        if "$ref" in schema:
            unions.insert(0, [self._reader.node_at(schema["$ref"], self._path)])
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                unions.append(self._union(keyword))
        shape = self._shape() if schema.keys() & _SHAPE_KEYWORDS else ANY_SHAPE
        return SchemaNode(shape, unions)

    def _union(self, keyword: str) -> list[SchemaNode]:
        """The options of `anyOf` or `oneOf`, with what a discriminator or `oneOf` adds to each."""
        options = self._list_of_nodes(keyword)
        tag = self._schema.get("discriminator")
        if isinstance(tag, dict):
            tag = tag.get("propertyName")
        if not isinstance(tag, str | None):
            self._report.refuse(self._path, "discriminator must have a propertyName")
        if keyword == "anyOf" and tag is None:
            return options
        self._report.spend(self._path, len(options) ** 2 // _PAIRS_PER_UNIT_OF_WORK)
        narrowed = []
        for index, option in enumerate(options):
            extra = ValueShape(path="")
            if keyword == "oneOf":
                extra = replace(extra, excluded=(*options[:index], *options[index + 1 :]))
            if tag is not None:  # Pydantic needs it, even where a default keeps it from `required`
                extra = replace(extra, keyword_types=frozenset(["object"]), required=(tag,))
            narrowed.append(SchemaNode(ANY_SHAPE, [[option], [SchemaNode(extra)]]))
        return narrowed

    def _shape(self) -> ValueShape:
        schema = self._schema
        constrained = [kind for kind, own in _KEYWORDS_OF_TYPE.items() if schema.keys() & own]
        shape = ValueShape(
            self._path,
            types=self._types(),
            keyword_types=frozenset(constrained),
            excluded=self._optional_node("not"),
        )
        if "enum" in schema:
            values = self._value("enum", [])
            shape = replace(shape, values={value_key(value): value for value in values})
        if "const" in schema:
            shape &= ValueShape(values={value_key(schema["const"]): schema["const"]})
        if "number" in constrained:
            shape = self._with_number_keywords(shape)
        if "string" in constrained:
            shape = self._with_string_keywords(shape)
        if "array" in constrained:
            shape = self._with_array_keywords(shape)
        if "object" in constrained:
            shape = self._with_object_keywords(shape)
        return shape

    def _types(self) -> frozenset[str] | None:
        if "type" not in self._schema:
            return None
        given = self._schema["type"]
        names = given if isinstance(given, list) else [given]
        if not all(name in TYPES for name in names):
            cause = f"type must be one of {', '.join(TYPES)}, or a list of them"
            self._report.refuse(self._path, cause)
        types = set(names)
        if "number" in types:
            types.add("integer")
        if self._value("nullable", False):
            types.add("null")
        return frozenset(types)

    def _with_number_keywords(self, shape: ValueShape) -> ValueShape:
        low = self._tightest_bound(_LOWER_BOUNDS, sign=1)
        high = self._tightest_bound(_UPPER_BOUNDS, sign=-1)
        step = None
        if "multipleOf" in self._schema:
            given = self._schema["multipleOf"]
            if "number" not in types_of(given) or not 0 < given < LARGEST:
                self._report.refuse(self._path, "multipleOf must be a number above 0")
            step = exact(given)
        return replace(shape, low=low, high=high, step=step)

    def _tightest_bound(self, keywords: tuple[str, ...], sign: int) -> Fraction:
        """An inclusive bound. With `sign` -1 it is an upper one: the lower bound of the negated."""
        inclusive, exclusive, *_ = keywords
        given = {keyword: self._schema[keyword] for keyword in keywords if keyword in self._schema}
        if isinstance(given.get(exclusive), bool):  # before draft 6, it was a flag on the other
            is_exclusive = given.pop(exclusive)
            if is_exclusive:
                given[exclusive] = given.pop(inclusive, None)
        bounds = [-LARGEST]
        for keyword, value in given.items():
            if "number" not in types_of(value):
                self._report.refuse(self._path, f"{keyword} must be a number")
            bounds.append(lower_bound(sign * value, keyword in _EXCLUSIVE_BOUNDS))
        return sign * max(bounds)

    def _with_string_keywords(self, shape: ValueShape) -> ValueShape:
        has_pattern = "pattern" in self._schema
        pattern = self._value("pattern", "")
        patterns = (pattern,) if has_pattern and self._is_usable(pattern) else ()
        formats = []
        for keyword in ("format", "contentEncoding"):
            name = self._value(keyword, "")
            names_its_pattern = name in PATTERN_FORMATS and (has_pattern or "allOf" in self._schema)
            if not name or name in FREE_FORMATS or names_its_pattern:
                continue
            if name in FORMATS:
                formats.append(name)
            else:
                self._report.unenforced(self._path, f"the {keyword} {name[:80]} is not supported")
        return replace(
            shape,
            length=self._count_range("minLength", "maxLength"),
            patterns=patterns,
            formats=without_repeats(tuple(formats)),
        )

    def _is_usable(self, pattern: str) -> bool:
        size = min(len(pattern), MAX_PATTERN_CHARACTERS)
        self._report.budget.spend_once(pattern, _WORK_PER_PATTERN_CHARACTER * size)
        try:
            regex.parse(pattern)
        except regex.UnsupportedPatternError as error:
            self._report.unenforced(self._path, f"in its pattern, {error}")
            return False
        except regex.PatternError as error:
            self._report.refuse(self._path, f"its pattern is not a regular expression, as {error}")
        return True

    def _with_array_keywords(self, shape: ValueShape) -> ValueShape:
        is_draft_7 = isinstance(self._schema.get("items"), list)
        prefix, rest = ("items", "additionalItems") if is_draft_7 else ("prefixItems", "items")
        return replace(
            shape,
            items=(ItemSchemas(self._list_of_nodes(prefix), self._optional_node(rest)),),
            item_count=self._count_range("minItems", "maxItems"),
            unique=self._value("uniqueItems", False),
        )

    def _with_object_keywords(self, shape: ValueShape) -> ValueShape:
        required = self._value("required", [])
        if not all(isinstance(key, str) for key in required):
            self._report.refuse(self._path, "required must be a list of names")
        patterned = self._nodes_by_key("patternProperties")
        usable = {pattern: node for pattern, node in patterned.items() if self._is_usable(pattern)}
        additional = self._optional_node("additionalProperties")
        if usable != patterned:
            additional = ()  # it is no longer known which keys are the additional ones
        return replace(
            shape,
            properties=(PropertySchemas(self._nodes_by_key("properties"), usable, additional),),
            property_count=self._count_range("minProperties", "maxProperties"),
            required=without_repeats(tuple(required)),
            property_names=self._optional_node("propertyNames"),
        )

    def _count_range(self, least_keyword: str, most_keyword: str) -> CountRange:
        for keyword in (least_keyword, most_keyword):
            count = self._schema.get(keyword, 0)
            if "integer" not in types_of(count) or count < 0:
                self._report.refuse(self._path, f"{keyword} must be a whole number, 0 or more")
        least = int(self._schema.get(least_keyword, 0))
        most = self._schema.get(most_keyword, math.inf)
        return CountRange(min(least, _ENDLESS), most if most < _ENDLESS else math.inf)

    def _optional_node(self, keyword: str) -> Nodes:
        """The keyword's subschema, or no node if it is absent."""
        return (self._child(self._schema[keyword], keyword),) if keyword in self._schema else ()

    def _list_of_nodes(self, keyword: str) -> list[SchemaNode]:
        entries = enumerate(self._value(keyword, []))
        return [self._child(entry, f"{keyword}/{index}") for index, entry in entries]

    def _nodes_by_key(self, keyword: str) -> dict[str, SchemaNode]:
        entries = self._value(keyword, {}).items()
        return {key: self._child(entry, f"{keyword}/{key}") for key, entry in entries}

    def _child(self, schema: Any, place: str) -> SchemaNode:
        return self._reader.node_for(schema, f"{self._path}/{place}", self._depth + 1)

    def _value(self, keyword: str, default: Any) -> Any:
        """The keyword's value, which must have the type of `default`."""
        value = self._schema.get(keyword, default)
        if not isinstance(value, type(default)):
            kinds = {list: "a list", dict: "an object", str: "a string", bool: "true or false"}
            self._report.refuse(self._path, f"{keyword} must be {kinds[type(default)]}")
        return value
