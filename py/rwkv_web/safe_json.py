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
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class TooDeepError(ValueError):
    pass


def parse_json(data: str | bytes, **options: Any) -> Any:
    """As `json.loads`, with a limit on nesting. Every fault is a ValueError."""
    if not isinstance(data, str):
        data = data.decode(codec_of(data))
    check_depth(data)
    return json.loads(data, **options)


def check_depth(text: str) -> None:
    if _depth(text) > MAX_DEPTH:
        raise TooDeepError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def _depth(text: str) -> int:
    """Exact up to the first fault of syntax, which is as far as the parser goes."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    return int(_STEPS[marks[~in_string]].cumsum(dtype=np.int32).max(initial=0))
