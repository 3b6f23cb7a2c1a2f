"""Reasoning about schemas: the shapes that they allow, and what meets or cannot meet them."""

import math
from typing import Any

from rwkv_web.text.grammar.json_schema.numbers import exact
from rwkv_web.text.grammar.json_schema.shapes import (
    ANY_SHAPE,
    TYPES,
    Nodes,
    SchemaNode,
    SchemaReport,
    ValueShape,
    identity,
    types_of,
)
from rwkv_web.text.grammar.regex import matches

_PROOF_DEPTH = 4
_MAX_CHECK_DEPTH = 100
_MERGE_WORK = 4


class SchemaLogic:
    def __init__(self, report: SchemaReport) -> None:
        self._report = report
        self._of_node: dict[SchemaNode, list[ValueShape]] = {}
        self._of_nodes: dict[Nodes, list[ValueShape]] = {}

    def shapes(self, nodes: Nodes) -> list[ValueShape]:
        """A value meets all of `nodes` if it has one of these shapes."""
        if nodes not in self._of_nodes:
            shapes = [ANY_SHAPE]
            for node in dict.fromkeys(nodes):
                self._expand(node)
                shapes = self._product(shapes, self._of_node[node])
            self._of_nodes[nodes] = shapes
        return self._of_nodes[nodes]

    def meets(self, value: Any, nodes: Nodes, depth: int = 0) -> bool:
        return any(self.has_shape(value, shape, depth) for shape in self.shapes(nodes))

    def has_shape(self, value: Any, shape: ValueShape, depth: int = 0) -> bool:
        """`format` is not checked: whoever lists a value in a schema vouches for it."""
        if shape is ANY_SHAPE:
            return True
        self._report.spend(shape.path)
        if depth > _MAX_CHECK_DEPTH:
            self._report.refuse(
                shape.path, "it refers to itself too deeply to check a listed value"
            )
        return (
            any(map(shape.allows, types_of(value)))
            and (shape.values is None or identity(value) in shape.values)
            and self._fits(value, shape, depth + 1)
            and not any(self.meets(value, (rival,), depth + 1) for rival in shape.rivals)
        )

    def is_impossible(self, shape: ValueShape, kind: str, depth: int = _PROOF_DEPTH) -> bool:
        """Whether it is proved that no value of this type has this shape."""
        self._report.spend(shape.path)
        if not shape.allows(kind):
            return True
        if shape.values is not None:
            values = (value for value in shape.values.values() if kind in types_of(value))
            return not any(self._fits(value, shape, 0) for value in values)
        if kind in ("number", "integer"):
            step = shape.step_of(kind)
            return (math.ceil(shape.low / step) * step if step else shape.low) > shape.high
        if kind == "string":
            return shape.length.least > shape.length.most
        if kind == "array":
            count = shape.item_count
            inside = map(shape.item, range(min(count.least, 8)))
        elif kind == "object":
            count = shape.member_count
            inside = map(shape.member, shape.required)
        else:
            return False
        return count.least > count.most or any(self.is_empty(each, depth) for each in inside)

    def is_empty(self, nodes: Nodes, depth: int = _PROOF_DEPTH) -> bool:
        """Whether it is proved that nothing meets them all."""
        return depth > 0 and all(
            self.is_impossible(shape, kind, depth - 1)
            for shape in self.shapes(nodes)
            for kind in shape.types or TYPES
        )

    def _fits(self, value: Any, shape: ValueShape, depth: int) -> bool:
        if isinstance(value, str):
            fits = shape.length.holds(len(value))
            return fits and all(matches(pattern, value) for pattern in shape.patterns)
        if isinstance(value, list):
            return (
                shape.item_count.holds(len(value))
                and not (shape.unique and len(set(map(identity, value))) < len(value))
                and all(self.meets(item, shape.item(i), depth) for i, item in enumerate(value))
            )
        if isinstance(value, dict):
            return (
                shape.member_count.holds(len(value))
                and all(key in value for key in shape.required)
                and all(self.meets(key, shape.names, depth) for key in value)
                and all(self.meets(item, shape.member(key), depth) for key, item in value.items())
            )
        if "number" in types_of(value) and "number" in shape.hints:
            number = exact(value)
            return shape.low <= number <= shape.high and not (shape.step and number % shape.step)
        return True

    def _expand(self, root: SchemaNode) -> None:
        """Without recursion, as references may chain far. One that only leads back adds nothing."""
        stack = [(root, False)]
        while stack:
            node, ready = stack.pop()
            if ready:
                shapes = [node.shape]
                for union in node.unions:
                    options = dict.fromkeys(s for option in union for s in self._of_node[option])
                    shapes = self._product(shapes, list(options))
                self._of_node[node] = shapes
            elif node not in self._of_node:
                self._of_node[node] = []
                stack.append((node, True))
                stack += [(option, False) for union in node.unions for option in union]

    def _product(self, left: list[ValueShape], right: list[ValueShape]) -> list[ValueShape]:
        if left and left != [ANY_SHAPE]:
            self._report.spend(left[0].path, _MERGE_WORK * len(left) * len(right))
        shapes = (first & second for first in left for second in right)
        return [shape for shape in shapes if shape.types != frozenset() and shape.values != {}]
