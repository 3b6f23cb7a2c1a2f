"""The `quant` option: which layers are quantised at load, and to what."""

from collections.abc import Mapping

from rwkv_web.errors import Option, OptionError
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.quantisers import QUANTS

NAMES = ("none", *QUANTS)


def layer_types(quant: object, layers: int) -> dict[int, DType]:
    """The type of each layer that is to be quantised.

    `quant` is one name, a list with a name for each layer, or {layer: name}. Layers that the model
    lacks are ignored, so that one choice suits models of any depth.
    """
    if quant is None or isinstance(quant, str):
        chosen: Mapping[object, object] = dict.fromkeys(range(layers), quant)
    elif isinstance(quant, list | tuple):
        chosen = dict(enumerate(quant))
    elif isinstance(quant, Mapping):
        chosen = quant
    else:
        raise _unknown_choice(quant)
    types = {}
    for key, given in chosen.items():
        name = "none" if given is None else str(given).strip().lower()
        if name not in NAMES:
            raise _unknown_choice(given)
        if not str(key).isdecimal():
            raise OptionError(
                "The keys of ", Option("quant"), f" are layer numbers from 0, not {key!r:.40}."
            )
        layer = int(str(key))
        if name != "none" and layer < layers:
            types[layer] = QUANTS[name]
    return types


def describe_types(types: Mapping[int, DType], layers: int) -> str | list[str]:
    """The reverse of `layer_types`: one name if every layer has it, or else a list."""
    names = [types[layer].name.lower() if layer in types else "none" for layer in range(layers)]
    return names[0] if len(set(names)) == 1 else names


def _unknown_choice(given: object) -> OptionError:
    return OptionError(
        Option("quant"),
        f" is one of {', '.join(NAMES)}, a list of those by layer, or a map from layer "
        f"number to one of those; not {given!r:.40}.",
    )
