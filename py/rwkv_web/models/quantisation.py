"""Reads the `quant` option: which layers are quantised at load, and to what."""

from collections.abc import Mapping

from rwkv_web.errors import OptionError
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.quantisers import QUANTS

NAMES = ("none", *QUANTS)


def layer_types(quant: object, layers: int) -> dict[int, DType]:
    """`quant` is one name, a list with a name for each layer, or {layer: name}.

    Layers that the model lacks are passed over, so that one choice suits models of any depth.
    """
    if quant is None or isinstance(quant, str):
        chosen: Mapping[object, object] = dict.fromkeys(range(layers), quant)
    elif isinstance(quant, list | tuple):
        chosen = dict(enumerate(quant))
    elif isinstance(quant, Mapping):
        chosen = quant
    else:
        raise _refusal(quant)
    types = {}
    for layer, given in chosen.items():
        name = "none" if given is None else str(given).strip().lower()
        if name not in NAMES:
            raise _refusal(given)
        if not str(layer).isdecimal():
            raise OptionError(f"The keys of quant are layer numbers from 0, not {layer!r:.40}.")
        if name != "none" and int(str(layer)) < layers:
            types[int(str(layer))] = QUANTS[name]
    return types


def describe_types(types: Mapping[int, DType], layers: int) -> str | list[str]:
    names = [types[layer].name.lower() if layer in types else "none" for layer in range(layers)]
    return names[0] if len(set(names)) == 1 else names


def _refusal(given: object) -> OptionError:
    return OptionError(
        f"quant is one of {', '.join(NAMES)}, a list of those by layer, or a map from layer "
        f"number to one of those; not {given!r:.40}."
    )
