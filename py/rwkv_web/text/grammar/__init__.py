"""Constrained decoding: JSON Schemas and regular expressions as grammars that mask tokens.

`json_schema` and `regex` compile their languages into the `rules` of one grammar over bytes.
`positions` follows a text through it, and `masks` says which tokens may come next.
"""
