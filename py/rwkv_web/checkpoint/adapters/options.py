"""Reads the `lora` option, with web-rwkv's blend patterns and their presets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rwkv_web.checkpoint.edits import MAX_FACTOR, is_factor
from rwkv_web.errors import Option, OptionError

MAX_ADAPTERS = 64

Patterns = tuple[tuple[str, float], ...]  # (regular expression, factor); the last match wins

PRESETS = ("full", "nominal", "matrices")
LAYER_PRESETS = ("layer_nominal", "layer_matrices")
_PROJECTIONS = r"(att|ffn)\.(key|value|receptance|gate|output)\.weight"


@dataclass(frozen=True)
class LoraEntry:
    """One entry of the option: an adapter, and how to apply it."""

    source: object
    alpha: float | None
    strength: float
    blend: str | Patterns | None  # a preset's name takes alpha as its factor


def read_entries(lora: object) -> list[LoraEntry]:
    """The entries of the option `lora`, checked."""
    if lora is None:
        return []
    if not isinstance(lora, list | tuple) or not all(isinstance(e, Mapping) for e in lora):
        raise OptionError(
            Option("lora"), ' is a list with a {"source": ..., "alpha": ...} for each adapter.'
        )
    if len(lora) > MAX_ADAPTERS:
        raise OptionError(
            Option("lora"), f" lists {len(lora):,} adapters, and the limit is {MAX_ADAPTERS}."
        )
    return [_read_entry(entry) for entry in lora]


def preset(name: str, factor: float, layer: int | None = None) -> Patterns:
    """The patterns of one of web-rwkv's presets."""
    if name == "full":
        return preset("nominal", 1) + preset("matrices", factor)
    if name == "nominal":
        return ((".+", factor),)
    in_layer = r"^blocks\.\d+\." if layer is None else rf"^blocks\.{layer}\."
    if name == "layer_nominal":
        return ((in_layer, factor),)
    return ((in_layer + _PROJECTIONS, factor),)


def factor_for(patterns: Patterns, *names: str) -> float | None:
    """The factor of the last pattern found in any of a tensor's names."""
    for pattern, factor in reversed(patterns):
        if any(re.search(pattern, name) for name in names):
            return factor
    return None


def _read_entry(entry: Mapping[str, object]) -> LoraEntry:
    _check_keys(entry, "An entry of lora", "source", "alpha", "strength", "blend")
    source = entry.get("source")
    alpha = entry.get("alpha")
    strength = entry.get("strength")
    blend = entry.get("blend")
    if source is None:
        raise OptionError("An entry of lora has no source. Give the adapter's file there.")
    if alpha is not None and isinstance(blend, list | tuple):
        raise OptionError(
            "In a list of blend patterns each factor stands for alpha. Leave alpha out, or use "
            "strength to scale them all."
        )
    return LoraEntry(
        source,
        None if alpha is None else _number("alpha", alpha),
        1.0 if strength is None else _number("strength", strength),
        None if blend is None else _read_blend(blend),
    )


def _read_blend(blend: object) -> str | Patterns:
    if isinstance(blend, str) and blend.strip().lower() in PRESETS:
        return blend.strip().lower()
    if not isinstance(blend, list | tuple):
        raise _not_a_blend(blend)
    return tuple(pair for item in blend for pair in _read_blend_item(item))


def _read_blend_item(item: Any) -> Patterns:
    """The patterns of one item of a blend: a pattern with its factor, or a preset."""
    match item:
        case [str(pattern), factor]:
            try:
                re.compile(pattern)
            except (re.error, RecursionError, OverflowError) as error:
                raise OptionError(
                    f"The blend pattern {pattern!r:.60} is not a regular expression: {error}."
                ) from None
            return ((pattern, _number("A blend factor", factor)),)
        case {"preset": name, "factor": factor} if name in PRESETS:
            _check_keys(item, f"The preset {name}", "preset", "factor")
            return preset(name, _number("A blend factor", factor))
        case {"preset": name, "factor": factor, "layer": layer} if name in LAYER_PRESETS:
            _check_keys(item, f"The preset {name}", "preset", "factor", "layer")
            if type(layer) is not int or layer < 0:
                raise OptionError(f"A preset's layer is a number from 0, not {layer!r:.40}.")
            return preset(name, _number("A blend factor", factor), layer)
    raise _not_a_blend(item)


def _not_a_blend(given: object) -> OptionError:
    return OptionError(
        f"blend is one of {', '.join(PRESETS)}, or a list of [regular expression, factor] and "
        f'{{"preset", "factor"}} entries, with a "layer" for {" and ".join(LAYER_PRESETS)}; '
        f"not {given!r:.60}."
    )


def _number(name: str, value: object) -> float:
    if not is_factor(value):
        raise OptionError(f"{name} is a number within ±{MAX_FACTOR:,.0f}, not {value!r:.40}.")
    return float(value)


def _check_keys(entry: Mapping[str, object], what: str, *known: str) -> None:
    for key in entry:
        if key not in known:
            raise OptionError(f"{what} has no key {key!r:.40}. Use {', '.join(known)}.")
