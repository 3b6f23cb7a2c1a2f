"""JSON from a file or a caller, refused before it is parsed if it nests too deeply.

In Pyodide the parser's recursion overflows the browser's stack, which ends Python for good.
No RecursionError comes first.
"""

import json
from typing import Any

import numpy as np

from rwkv_web.decoding import codec_of

MAX_DEPTH = 200  # a schema may nest 64 deep, with two levels for each

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{")] = 1
_DEPTH_CHANGES[list(b"]}")] = -1


class TooDeepError(ValueError):
    """JSON is nested more than `MAX_DEPTH` levels deep."""


def parse_json(data: str | bytes, **options: Any) -> Any:
    """As `json.loads`, with a limit on nesting. Every fault is a ValueError."""
    if not isinstance(data, str):
        data = data.decode(codec_of(data))
    check_depth(data)
    return json.loads(data, **options)


def check_depth(text: str) -> None:
    """Raise `TooDeepError` if the JSON in `text` is nested too deeply to parse safely."""
    if _depth(text) > MAX_DEPTH:
        raise TooDeepError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def _depth(text: str) -> int:
    """The deepest nesting. It is exact up to the first fault of syntax, where the parser stops."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    delimiters = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    in_string = np.logical_xor.accumulate(delimiters == ord('"'))
    return int(_DEPTH_CHANGES[delimiters[~in_string]].cumsum(dtype=np.int32).max(initial=0))
