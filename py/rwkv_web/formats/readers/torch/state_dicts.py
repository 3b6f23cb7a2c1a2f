"""Finds the state dict in what a trainer pickled, and the tensors that lie outside it."""

import re
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

from rwkv_web.errors import FileError
from rwkv_web.formats.container import is_bookkeeping
from rwkv_web.formats.limits import MAX_TENSORS
from rwkv_web.formats.readers.torch.pickle_values import Placeholder, View
from rwkv_web.formats.readers.torch.unpickler import Unpickler

WRAPPERS = ("state_dict", "model_state_dict", "module", "model")  # keys that trainers nest under

# The functions that build an array that is no plain tensor: sparse, quantised, a subclass, NumPy's.
_OTHER_ARRAY = re.compile(r"^torch\.\w+\._rebuild_|^numpy\..*\._(reconstruct|frombuffer)$")
# An optimiser's tensors may go by the names of the weights.
_OPTIMISER = re.compile(r"(?<![a-z])opt(im|imi[sz]ers?)?(?![a-z])", re.IGNORECASE)
_LAYER_TENSOR = re.compile(r"(?<![A-Za-z0-9])(blocks|layers)\.\d+\.")


class _Node(NamedTuple):
    """A value somewhere inside the pickled object."""

    path: str  # the keys that lead to it, joined by slashes
    value: Any
    in_bookkeeping: bool  # one of those keys names a trainer's own records


def find_state_dict(saved: object, unpickler: Unpickler) -> Mapping[str, Any]:
    """The dictionary that holds the weights."""
    saved = _unnest(saved)
    if _count_layer_tensors(saved) == 0:  # it may be under a trainer's own key, or in a tuple
        saved = _fullest_dictionary(saved)

    values = saved.values() if isinstance(saved, dict) else ()
    if unpickler.unknown_global and not any(isinstance(value, View) for value in values):
        raise unpickler.refusal(unpickler.unknown_global)
    if not isinstance(saved, dict):
        raise FileError(
            f"{unpickler.source.name} is a PyTorch file but holds no named tensors. Save the "
            "model's state_dict instead."
        )
    for name, value in saved.items():
        if "." in name and _is_other_array(value) and not is_bookkeeping(name):
            raise unpickler.refusal(value.name, f"the tensor {name:.100}")
    return saved


def tensors_elsewhere(saved: object, state_dict: Mapping[str, Any]) -> list[str]:
    """The paths of tensors outside `state_dict` that may have been trained.

    An optimiser's tensors, counts and scores are left out.
    """
    own = {value for value in state_dict.values() if isinstance(value, View)}
    paths: list[str] = []
    for node in _walk(saved, into_objects=True):
        key = node.path.rpartition("/")[2]
        if node.in_bookkeeping and not _LAYER_TENSOR.search(key):
            continue
        if _is_other_array(node.value) or (_is_trainable(node.value) and node.value not in own):
            paths.append(node.path)
        if len(paths) == MAX_TENSORS:
            break
    return paths


def _unnest(saved: object) -> object:
    """What lies under the usual wrapper keys, which may be nested in each other."""
    for _ in WRAPPERS:  # a bound, since a pickled dictionary can hold itself
        if not isinstance(saved, dict):
            break
        keys = [key for key in WRAPPERS if _may_hold_weights(saved.get(key))]
        if not keys:
            break
        saved = saved[keys[0]]
    return saved


def _fullest_dictionary(saved: object) -> object:
    """The dictionary inside `saved` with the most tensors of layers, or else `saved` itself."""
    nodes = _walk(saved, into_objects=False)
    distinct = {id(node.value): node.value for node in nodes if not node.in_bookkeeping}
    candidates = [value for value in distinct.values() if _count_layer_tensors(value) > 0]
    return max(candidates, key=_count_layer_tensors, default=saved)


def _walk(saved: object, into_objects: bool) -> Iterator[_Node]:
    """Every value but an optimiser's, depth first. It does not recurse, as pickles nest deeply."""
    stack = [_Node("", saved, in_bookkeeping=False)]
    visited = set()
    while stack:
        node = stack.pop()
        yield node
        has_children = isinstance(node.value, dict | list | tuple)
        if has_children and not _is_other_array(node.value) and id(node.value) not in visited:
            visited.add(id(node.value))
            stack += reversed(_children(node, into_objects))


def _children(node: _Node, into_objects: bool) -> list[_Node]:
    """The tensors and collections directly inside a collection."""
    items = node.value.items() if isinstance(node.value, dict) else enumerate(node.value)
    children = []
    for key, item in items:
        name = str(key)[:100]
        if isinstance(item, View | dict | list | tuple) and not _OPTIMISER.search(name):
            path = f"{node.path[:100]}/{name}".lstrip("/")
            children.append(_Node(path, item, node.in_bookkeeping or is_bookkeeping(name)))
    if into_objects and isinstance(node.value, Placeholder):
        children += [node._replace(value=part) for part in node.value.parts]
    return children


def _count_layer_tensors(value: object) -> int:
    if not isinstance(value, dict):
        return 0
    return sum(
        1 for key, item in value.items() if isinstance(item, View) and _LAYER_TENSOR.search(key)
    )


def _is_trainable(value: object) -> bool:
    """Whether it is a tensor of several floats."""
    if not isinstance(value, View) or value.shape is None:
        return False
    return value.dtype.decoder is not None and prod(value.shape) > 1


def _may_hold_weights(value: object) -> bool:
    """Whether a wrapper key's value has tensors. `model` is also a usual key for settings."""
    return isinstance(value, dict) and any(
        isinstance(item, View) or _is_other_array(item) or key in WRAPPERS
        for key, item in value.items()
    )


def _is_other_array(value: Any) -> bool:
    return isinstance(value, Placeholder) and _OTHER_ARRAY.search(value.name) is not None
