"""Finds the weights in what a trainer pickled, and names the tensors that lie elsewhere in it."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.formats.container import BOOKKEEPING
from rwkv_web.formats.limits import MAX_TENSORS
from rwkv_web.formats.pickle_values import Placeholder, View
from rwkv_web.formats.pickles import Unpickler

WRAPPERS = ("state_dict", "model_state_dict", "module", "model")  # keys that trainers nest under

# What builds an array that is no plain tensor: sparse, quantised, a subclass, NumPy's.
_ARRAY = re.compile(r"^torch\.\w+\._rebuild_|^numpy\..*\._(reconstruct|frombuffer)$")


def weights_in(saved: object, unpickler: Unpickler) -> Mapping[str, Any]:
    for _ in WRAPPERS:
        if isinstance(saved, dict):
            saved = next((saved[k] for k in WRAPPERS if _may_hold_weights(saved.get(k))), saved)
    values = saved.values() if isinstance(saved, dict) else ()
    if unpickler.asked and not any(isinstance(value, View) for value in values):
        raise unpickler.refusal(unpickler.asked)
    if not isinstance(saved, dict):
        raise FileError(
            f"{unpickler.source.name} is a PyTorch file but holds no named tensors. Save the "
            "model's state_dict instead."
        )
    for name, value in saved.items():
        if "." in name and _is_array(value) and not BOOKKEEPING.search(name):
            raise unpickler.refusal(value.name, f"the tensor {name:.100}")
    return saved


def tensors_elsewhere(saved: object, weights: Mapping[str, Any]) -> list[str]:
    """The paths of those that may have been trained: not an optimiser's, a count or a score."""
    own = {value for value in weights.values() if isinstance(value, View)}
    found: list[str] = []
    waiting, seen = [("", saved)], set()
    while waiting and len(found) < MAX_TENSORS:
        path, value = waiting.pop()
        if isinstance(value, View):
            if value not in own and value.dtype.decoder and prod(value.shape or ()) > 1:
                found.append(path)
        elif _is_array(value):
            found.append(path)
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            inside = [
                (f"{path}/{key!s:.100}".lstrip("/")[:200], item)
                for key, item in items
                if not BOOKKEEPING.search(str(key)[:100])
            ]
            if isinstance(value, Placeholder):
                inside += [(path, part) for part in value.parts]
            waiting += reversed(inside)
    return found


def _may_hold_weights(value: object) -> bool:
    """`model` is also a usual key for the model's settings."""
    return isinstance(value, dict) and any(
        isinstance(item, View) or _is_array(item) or key in WRAPPERS for key, item in value.items()
    )


def _is_array(value: Any) -> bool:
    return isinstance(value, Placeholder) and bool(_ARRAY.search(value.name))
