"""Reasoning about schemas: the shapes that they allow, and what meets or cannot meet them."""

import math
from functools import partial
from typing import Any

from rwkv_web.text.grammar.json_schema.numbers import exact
from rwkv_web.text.grammar.json_schema.report import SchemaReport
from rwkv_web.text.grammar.json_schema.shapes import (
    ANY_SHAPE,
    TYPES,
    Nodes,
    SchemaNode,
    ValueShape,
    types_of,
    value_key,
)
from rwkv_web.text.grammar.regex import Matcher

_PROOF_DEPTH = 4  # levels of a value in which a contradiction is looked for
_PROOF_ITEMS = 8  # and items of an array
_MAX_CHECK_DEPTH = 100
_INTERSECTION_WORK = 4
_MAX_MATCHING_WORK = 500_000  # in units of a `Budget`. It is done with no pause.


class SchemaLogic:
    """A solver for the nodes of one schema, which caches what it has worked out."""

    def __init__(self, report: SchemaReport) -> None:
        self._report = report
        self._shapes_of_node: dict[SchemaNode, list[ValueShape]] = {}
        self._shapes_of_nodes: dict[Nodes, list[ValueShape]] = {}
        self._matchers: dict[str, Matcher] = {}
        self._matching_work = 0

    def property_nodes(self, shape: ValueShape, key: str) -> Nodes:
        """The schemas that this property's value must meet."""
        return shape.property_nodes(key, self._matches)

    def shapes(self, nodes: Nodes) -> list[ValueShape]:
        """The nodes' disjunctive normal form: a value meets them all if it has one of these."""
        if nodes not in self._shapes_of_nodes:
            shapes = [ANY_SHAPE]
            for node in dict.fromkeys(nodes):
                self._expand(node)
                shapes = self._intersections(shapes, self._shapes_of_node[node])
            self._shapes_of_nodes[nodes] = shapes
        return self._shapes_of_nodes[nodes]

    def meets(self, value: Any, nodes: Nodes, depth: int = 0) -> bool:
        """Whether a value is valid against all of these nodes."""
        return any(self.has_shape(value, shape, depth) for shape in self.shapes(nodes))

    def has_shape(self, value: Any, shape: ValueShape, depth: int = 0) -> bool:
        """Whether a value is valid against a shape.

        `format` is not checked: whoever lists a value in a schema vouches for it.
        """
        if shape is ANY_SHAPE:
            return True
        self._report.spend(shape.path)
        if depth > _MAX_CHECK_DEPTH:
            self._report.refuse(
                shape.path, "it refers to itself too deeply to check a listed value"
            )
        return (
            any(shape.allows(kind) for kind in types_of(value))
            and (shape.values is None or value_key(value) in shape.values)
            and self._meets_keywords_of_its_type(value, shape, depth + 1)
            and not any(self.meets(value, (node,), depth + 1) for node in shape.excluded)
        )

    def is_impossible(self, shape: ValueShape, kind: str, depth: int = _PROOF_DEPTH) -> bool:
        """Whether it can be proved that no value of this type has this shape."""
        self._report.spend(shape.path)
        if not shape.allows(kind):
            return True
        if shape.values is not None:
            values = (value for value in shape.values.values() if kind in types_of(value))
            return not any(self._meets_keywords_of_its_type(value, shape, 0) for value in values)
        if kind in ("number", "integer"):
            step = shape.step_of(kind)
            lowest = math.ceil(shape.low / step) * step if step else shape.low
            return lowest > shape.high
        if kind == "string":
            return shape.length.least > shape.length.most
        if kind == "array":
            count = shape.item_count
            needed = map(shape.item_nodes, range(min(count.least, _PROOF_ITEMS)))
        elif kind == "object":
            count = shape.property_count
            needed = map(partial(self.property_nodes, shape), shape.required)
        else:
            return False
        return count.least > count.most or any(self.is_empty(nodes, depth) for nodes in needed)

    def is_empty(self, nodes: Nodes, depth: int = _PROOF_DEPTH) -> bool:
        """Whether it can be proved that no value meets all of these nodes."""
        return depth > 0 and all(
            self.is_impossible(shape, kind, depth - 1)
            for shape in self.shapes(nodes)
            for kind in shape.types or TYPES
        )

    def _meets_keywords_of_its_type(self, value: Any, shape: ValueShape, depth: int) -> bool:
        if isinstance(value, str):
            fits = shape.length.holds(len(value))
            return fits and all(self._matches(pattern, value) for pattern in shape.patterns)
        if isinstance(value, list):
            if shape.unique and len(set(map(value_key, value))) < len(value):
                return False
            return shape.item_count.holds(len(value)) and all(
                self.meets(item, shape.item_nodes(index), depth) for index, item in enumerate(value)
            )
        if isinstance(value, dict):
            return (
                shape.property_count.holds(len(value))
                and all(key in value for key in shape.required)
                and all(self.meets(key, shape.property_names, depth) for key in value)
                and all(
                    self.meets(value[key], self.property_nodes(shape, key), depth) for key in value
                )
            )
        if "number" in types_of(value) and "number" in shape.keyword_types:
            number = exact(value)
            is_multiple = shape.step is None or number % shape.step == 0
            return is_multiple and shape.low <= number <= shape.high
        return True

    def _matches(self, pattern: str, text: str) -> bool:
        if pattern not in self._matchers:
            self._matchers[pattern] = Matcher(pattern, self._spend_on_matching)
        return self._matchers[pattern].is_found_in(text)

    def _spend_on_matching(self, work: int) -> None:
        self._matching_work += work
        if self._matching_work > _MAX_MATCHING_WORK:
            self._report.refuse("#", "its keys and listed values are too many for its patterns")
        self._report.budget.spend(work)

    def _expand(self, root: SchemaNode) -> None:
        """Work out the shapes of a node and of its unions' options, the options first.

        It keeps a stack of its own, as references may chain far. A node has no shapes while it is
        being worked out, so a reference that only leads back to it adds none.
        """
        known = self._shapes_of_node
        stack = [(root, False)]
        while stack:
            node, options_are_known = stack.pop()
            if options_are_known:
                shapes = [node.shape]
                for union in node.unions:
                    options = dict.fromkeys(shape for option in union for shape in known[option])
                    shapes = self._intersections(shapes, list(options))
                known[node] = shapes
            elif node not in known:
                known[node] = []
                stack.append((node, True))
                stack += [(option, False) for union in node.unions for option in union]

    def _intersections(self, left: list[ValueShape], right: list[ValueShape]) -> list[ValueShape]:
        """Each of `left` with each of `right`, but for those that leave no type or no value."""
        if left and left != [ANY_SHAPE]:
            self._report.spend(left[0].path, _INTERSECTION_WORK * len(left) * len(right))
        shapes = (first & second for first in left for second in right)
        return [shape for shape in shapes if shape.types != frozenset() and shape.values != {}]
