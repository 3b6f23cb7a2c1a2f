"""Constrained decoding: JSON Schemas and regular expressions as grammars that mask tokens."""
