"""JSON Schema as a grammar.

`reader` turns a schema into nodes, `logic` multiplies their unions out into `shapes`, and
`compiler` writes a rule for each shape, in the syntax of a `layout`.

Every text that the grammar allows meets the schema. The reverse need not hold: properties come in
the schema's order, and where it lists some, no others are written.
"""

from rwkv_web.text.grammar.json_schema.compiler import schema_rule

__all__ = ["schema_rule"]
