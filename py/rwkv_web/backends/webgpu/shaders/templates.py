"""The template language that turns the files of `wgsl/` into shaders.

WGSL has no templates, and software adapters unroll no loops, so the files may use:

    #include name               a file of wgsl/include, or a path under wgsl/
    #if NAME … #else … #end
    #for item in NAME … #end    over a sequence, or from 0 up to a number; {{nth}} counts the items
    #loop i in NAME … #end      a loop over a u32, written out in full where UNROLL is set
    {{NAME}}, {{item.field}}

Storage and uniform variables get their binding numbers here, in order of appearance.
Python also takes the layouts of structs from the files.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from importlib.resources import files
from typing import Any

import numpy as np

from rwkv_web.backends.webgpu.shaders.rounding import round_up
from rwkv_web.models.rwkv7 import DECAY_SCALE

MAX_TOKENS = 1024  # in a step: the length of the table in wgsl/include/step.wgsl
GLOBAL_CONSTANTS = {"MAX_TOKENS": MAX_TOKENS, "DECAY_SCALE": DECAY_SCALE}  # for every template

_PLACEHOLDER = re.compile(r"\{\{([\w.]+)\}\}")
_BINDING = re.compile(r"^var<(uniform|storage, read|storage, read_write)> (\w+)", re.MULTILINE)
_BUFFER_TYPES = {
    "uniform": "uniform",
    "storage, read": "read-only-storage",
    "storage, read_write": "storage",
}
_SCALAR_TYPES = {"u32": "<u4", "f32": "<f4"}
_BLOCK_STARTS = ("#if", "#for", "#loop")


@dataclass(frozen=True)
class Shader:
    """WGSL that is ready to compile."""

    name: str
    code: str
    bindings: tuple[tuple[str, str], ...]  # each variable's name, and its GPUBufferBindingType


def shader(name: str, preamble: str = "", **constants: Any) -> Shader:
    """The file wgsl/`name`.wgsl with these constants, after a preamble of generated code."""
    return link(name, preamble, expand(name, **constants))


@lru_cache(maxsize=256)
def expand(name: str, **constants: Any) -> str:
    """A template's text, with its directives and placeholders carried out."""
    return "\n".join(_expand(_lines(name), GLOBAL_CONSTANTS | constants))


@lru_cache(maxsize=256)
def link(name: str, preamble: str, body: str) -> Shader:
    """Join a preamble and an expanded template, and number their bindings."""
    bindings: list[tuple[str, str]] = []

    def numbered(match: re.Match[str]) -> str:
        bindings.append((match[2], _BUFFER_TYPES[match[1]]))
        return f"@group(0) @binding({len(bindings) - 1}) {match[0]}"

    code = _BINDING.sub(numbered, f"{preamble}\n{body}")
    return Shader(name, code, tuple(bindings))


@lru_cache(maxsize=256)
def called_functions(code: str) -> frozenset[str]:
    """The names that the code calls, comments aside."""
    return frozenset(re.findall(r"(\w+)\s*\(", _without_comments(code)))


def defined_functions(source: str, prefix: str) -> tuple[str, ...]:
    """The functions of a file whose names start with `prefix`, without it."""
    return tuple(re.findall(rf"^fn {prefix}(\w+)", "\n".join(_lines(source)), re.MULTILINE))


@cache
def struct_type(name: str, *sources: str, alignment: int = 16) -> np.dtype[Any]:
    """The layout of a struct in these files. It may hold scalars and other such structs.

    By default its size is padded as a uniform's is.
    """
    text = _without_comments("\n".join(line for source in sources for line in _lines(source)))
    (body,) = re.findall(rf"struct {name} {{(.*?)}}", text, re.DOTALL)
    fields = dict(re.findall(r"(\w+): (\w+)", body))
    formats = [
        np.dtype(_SCALAR_TYPES.get(each) or struct_type(each, *sources)) for each in fields.values()
    ]
    size = round_up(sum(each.itemsize for each in formats), alignment)
    return np.dtype({"names": list(fields), "formats": formats, "itemsize": size})


def struct_bytes(struct: np.dtype[Any], **fields: Any) -> bytes:
    """One struct, with zeros in the fields that are left out. A nested one is an object."""
    record = np.zeros(1, struct)
    for name, value in fields.items():
        inner = struct[name].names
        record[name] = tuple(getattr(value, each) for each in inner) if inner else value
    return record.tobytes()


def _without_comments(code: str) -> str:
    return re.sub(r"//.*", "", code)


@cache
def _lines(name: str) -> list[str]:
    path = files("rwkv_web") / f"wgsl/{name}.wgsl"
    if not path.is_file():
        raise NotImplementedError(f"wgsl/ has no kernel for the stage {name}")
    return path.read_text("utf-8").splitlines()


def _expand(lines: list[str], names: Mapping[str, Any]) -> Iterator[str]:
    def value(path: str) -> Any:
        name, *fields = path.split(".")
        return int(name) if name.isdigit() else reduce(getattr, fields, names[name])

    remaining = iter(lines)
    for template in remaining:
        line = _PLACEHOLDER.sub(lambda match: str(value(match[1])), template)
        directive = line.split() if template.startswith("#") else None
        match directive:
            case ["#include", path]:
                yield from _expand(_lines(path if "/" in path else f"include/{path}"), names)
            case ["#if", path]:
                then, otherwise = _take_block(remaining)
                yield from _expand(then if value(path) else otherwise, names)
            case ["#for", item, "in", path]:
                body, _ = _take_block(remaining)
                items = value(path)
                for nth, each in enumerate(range(items) if isinstance(items, int) else items):
                    yield from _expand(body, {**names, item: each, "nth": nth})
            case ["#loop", index, "in", path]:
                body, _ = _take_block(remaining)
                yield from _loop(index, value(path), list(_expand(body, names)), names["UNROLL"])
            case _:
                yield line


def _loop(index: str, count: int, body: list[str], unroll: bool) -> Iterator[str]:
    if unroll:
        for turn in range(count):
            yield from [f"{{ const {index} = {turn}u;", *body, "}"]
    else:
        yield from [f"for (var {index} = 0u; {index} < {count}u; {index}++) {{", *body, "}"]


def _take_block(remaining: Iterator[str]) -> tuple[list[str], list[str]]:
    """The lines up to the matching #end: those before an #else, and those after it."""
    before: list[str] = []
    after: list[str] = []
    current = before
    depth = 0
    for line in remaining:
        if depth == 0 and line == "#end":
            break
        if depth == 0 and line == "#else":
            current = after
            continue
        if line.startswith(_BLOCK_STARTS):
            depth += 1
        elif line == "#end":
            depth -= 1
        current.append(line)
    return before, after
