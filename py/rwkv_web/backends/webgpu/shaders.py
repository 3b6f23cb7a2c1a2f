"""Turns the files of `wgsl/` into shaders.

WGSL has no templates, and software adapters unroll no loops, so the files may use:

    #include name               a file of wgsl/include, or a path under wgsl/
    #if NAME … #else … #end
    #for item in NAME … #end    over a sequence, or from 0 up to a number; {{nth}} counts the items
    #loop i in NAME … #end      a loop over a u32, written out in full where UNROLL is set
    {{NAME}}, {{item.field}}

Storage and uniform variables get their binding numbers here, in order of appearance.
Python takes the layouts of structs from the files too.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from importlib.resources import files
from typing import Any

import numpy as np

_PLACEHOLDER = re.compile(r"\{\{([\w.]+)\}\}")
_BINDING = re.compile(r"^var<(uniform|storage, read|storage, read_write)> (\w+)", re.MULTILINE)
_BUFFER_TYPES = {
    "uniform": "uniform",
    "storage, read": "read-only-storage",
    "storage, read_write": "storage",
}


@dataclass(frozen=True)
class Shader:
    name: str
    code: str
    bindings: tuple[tuple[str, str], ...]  # the variable's name, and its GPUBufferBindingType


@lru_cache(maxsize=256)
def shader(name: str, preamble: str = "", **constants: Any) -> Shader:
    bindings: list[tuple[str, str]] = []

    def numbered(match: re.Match[str]) -> str:
        bindings.append((match[2], _BUFFER_TYPES[match[1]]))
        return f"@group(0) @binding({len(bindings) - 1}) {match[0]}"

    code = "\n".join([preamble, *_expand(_lines(name), constants)])
    return Shader(name, _BINDING.sub(numbered, code), tuple(bindings))


@cache
def struct_type(name: str, *sources: str, alignment: int = 16) -> np.dtype[Any]:
    """A struct of scalars and of such structs, by default padded as uniforms are."""
    text = " ".join(line.partition("//")[0] for source in sources for line in _lines(source))
    scalars = {"u32": "<u4", "f32": "<f4"}
    (body,) = re.findall(rf"struct {name} {{(.*?)}}", text)
    fields = dict(re.findall(r"(\w+): (\w+)", body))
    formats = [
        np.dtype(scalars.get(each) or struct_type(each, *sources)) for each in fields.values()
    ]
    size = sum(each.itemsize for each in formats)
    return np.dtype(
        {"names": list(fields), "formats": formats, "itemsize": size + -size % alignment}
    )


def packed(struct: np.dtype[Any], **fields: Any) -> bytes:
    record = np.zeros(1, struct)
    for name, value in fields.items():
        inner = struct[name].names
        record[name] = tuple(getattr(value, each) for each in inner) if inner else value
    return record.tobytes()


def functions(source: str, prefix: str) -> tuple[str, ...]:
    return tuple(re.findall(rf"^fn {prefix}(\w+)", "\n".join(_lines(source)), re.MULTILINE))


@cache
def _lines(name: str) -> list[str]:
    if not (path := files("rwkv_web") / f"wgsl/{name}.wgsl").is_file():
        raise NotImplementedError(f"wgsl/ has no kernel for the stage {name}")
    return path.read_text("utf-8").splitlines()


def _expand(lines: list[str], names: Mapping[str, Any]) -> Iterator[str]:
    def value(path: str) -> Any:
        name, *fields = path.split(".")
        return int(name) if name.isdigit() else reduce(getattr, fields, names[name])

    remaining = iter(lines)
    for template in remaining:
        line = _PLACEHOLDER.sub(lambda match: str(value(match[1])), template)
        match line.split() if template.startswith("#") else None:
            case ["#include", path]:
                yield from _expand(_lines(path if "/" in path else f"include/{path}"), names)
            case ["#if", path]:
                then, otherwise = _block(remaining)
                yield from _expand(then if value(path) else otherwise, names)
            case ["#for", item, "in", path]:
                body, _ = _block(remaining)
                items = value(path)
                for nth, each in enumerate(range(items) if isinstance(items, int) else items):
                    yield from _expand(body, {**names, item: each, "nth": nth})
            case ["#loop", index, "in", path]:
                body, count = list(_expand(_block(remaining)[0], names)), value(path)
                if names["UNROLL"]:
                    for each in range(count):
                        yield from [f"{{ const {index} = {each}u;", *body, "}"]
                else:
                    yield from [
                        f"for (var {index} = 0u; {index} < {count}u; {index}++) {{",
                        *body,
                        "}",
                    ]
            case _:
                yield line


def _block(remaining: Iterator[str]) -> tuple[list[str], list[str]]:
    """The lines up to the matching #end: those before an #else, and those after it."""
    parts: tuple[list[str], list[str]] = [], []
    part, depth = parts[0], 0
    for line in remaining:
        if depth == 0 and line == "#end":
            break
        if depth == 0 and line == "#else":
            part = parts[1]
            continue
        depth += line.startswith(("#if", "#for", "#loop")) - (line == "#end")
        part.append(line)
    return parts
