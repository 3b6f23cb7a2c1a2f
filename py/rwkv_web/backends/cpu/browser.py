"""Measures of Pyodide's own memory, for the benchmark."""

from collections.abc import Callable
from functools import partial

import js
import pyodide_js


def heap_bytes() -> int:
    """The most that Pyodide has needed so far: its memory never shrinks."""
    return int(pyodide_js._module.HEAPU8.length)


def copier(size: int) -> Callable[[], object]:
    """A function that copies between two arrays outside Pyodide's memory, and so grows nothing."""
    return partial(js.Uint8Array.new(size).set, js.Uint8Array.new(size).fill(1))
