"""Finds the weights in what a trainer pickled, and names the tensors that lie elsewhere in it."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from math import prod
from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.formats.container import is_bookkeeping
from rwkv_web.formats.limits import MAX_TENSORS
from rwkv_web.formats.readers.torch.pickle_values import Placeholder, View
from rwkv_web.formats.readers.torch.unpickler import Unpickler

WRAPPERS = ("state_dict", "model_state_dict", "module", "model")  # keys that trainers nest under

# What builds an array that is no plain tensor: sparse, quantised, a subclass, NumPy's.
_ARRAY = re.compile(r"^torch\.\w+\._rebuild_|^numpy\..*\._(reconstruct|frombuffer)$")
# An optimiser's tensors may go by the names of the weights.
_OPTIMISER = re.compile(r"(?<![a-z])opt(im|imi[sz]ers?)?(?![a-z])", re.IGNORECASE)
_WEIGHT = re.compile(r"(^|\.)(blocks|layers)\.\d+\.")


def weights_in(saved: object, unpickler: Unpickler) -> Mapping[str, Any]:
    for _ in WRAPPERS:
        if isinstance(saved, dict):
            saved = next((saved[k] for k in WRAPPERS if _may_hold_weights(saved.get(k))), saved)
    if not _weights_held(saved):  # under a key of the trainer's own, or in a tuple
        tables = {id(v): v for _, v, counts in _walk(saved, into_objects=False) if counts}
        saved = max(filter(_weights_held, tables.values()), key=_weights_held, default=saved)
    values = saved.values() if isinstance(saved, dict) else ()
    if unpickler.asked and not any(isinstance(value, View) for value in values):
        raise unpickler.refusal(unpickler.asked)
    if not isinstance(saved, dict):
        raise FileError(
            f"{unpickler.source.name} is a PyTorch file but holds no named tensors. Save the "
            "model's state_dict instead."
        )
    for name, value in saved.items():
        if "." in name and _is_array(value) and not is_bookkeeping(name):
            raise unpickler.refusal(value.name, f"the tensor {name:.100}")
    return saved


def tensors_elsewhere(saved: object, weights: Mapping[str, Any]) -> list[str]:
    """The paths of those that may have been trained: not an optimiser's, a count or a score."""
    own = {value for value in weights.values() if isinstance(value, View)}
    found = (
        path
        for path, value, counts in _walk(saved, into_objects=True)
        if (counts or _WEIGHT.search(path.rpartition("/")[2]))
        and (_is_array(value) or (_is_trainable(value) and value not in own))
    )
    return list(islice(found, MAX_TENSORS))


def _walk(saved: object, into_objects: bool) -> Iterator[tuple[str, Any, bool]]:
    """Every value but an optimiser's, with its path and whether it lies outside all bookkeeping."""
    waiting, seen = [("", saved, True)], set()
    while waiting:
        yield (entry := waiting.pop())
        path, value, counts = entry
        if not isinstance(value, dict | list | tuple) or _is_array(value) or id(value) in seen:
            continue
        seen.add(id(value))
        inside = []
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            name = str(key)[:100]
            if isinstance(item, View | dict | list | tuple) and not _OPTIMISER.search(name):
                inner = f"{path[:100]}/{name}".lstrip("/")
                inside.append((inner, item, counts and not is_bookkeeping(name)))
        if into_objects and isinstance(value, Placeholder):
            inside += [(path, part, counts) for part in value.parts]
        waiting += reversed(inside)


def _weights_held(value: object) -> int:
    items = value.items() if isinstance(value, dict) else ()
    return sum(isinstance(item, View) and bool(_WEIGHT.search(key)) for key, item in items)


def _is_trainable(value: object) -> bool:
    return isinstance(value, View) and bool(value.dtype.decoder) and prod(value.shape or ()) > 1


def _may_hold_weights(value: object) -> bool:
    """`model` is also a usual key for the model's settings."""
    return isinstance(value, dict) and any(
        isinstance(item, View) or _is_array(item) or key in WRAPPERS for key, item in value.items()
    )


def _is_array(value: Any) -> bool:
    return isinstance(value, Placeholder) and bool(_ARRAY.search(value.name))
