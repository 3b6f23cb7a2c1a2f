"""A dialect is a table of rules, each of which can be run in both directions."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from rwkv_web.checkpoint.wrappers import held_twice
from rwkv_web.errors import FileError
from rwkv_web.formats.tensor import Tensor, concatenate
from rwkv_web.sources.source import UNNAMED

_LAYER = re.compile(r"(?<=\.)[0-9]{1,9}(?=\.)")


@dataclass(frozen=True)
class Change:
    """How a tensor differs from its canonical form."""

    to_canonical: Callable[[Tensor], Tensor]
    to_stored: Callable[[Tensor], Tensor]


def same(tensor: Tensor) -> Tensor:
    return tensor


def flat(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1)


SAME = Change(same, same)
TRANSPOSED = Change(lambda tensor: tensor.T, lambda tensor: tensor.T)


@dataclass(frozen=True)
class Rule:
    """One stored tensor's name and form. In names, `{}` stands for the layer's number.

    Several canonical names mean that those vectors are stacked in the one tensor.
    """

    stored: str
    canonical: tuple[str, ...]
    change: Change = SAME


def rules(
    stored: str, canonical: str, names: Mapping[str, str] | Iterable[str], change: Change = SAME
) -> list[Rule]:
    """A rule for each name, or each pair of names, put in place of the `*` of both patterns."""
    if not isinstance(names, Mapping):
        names = {name: name for name in names}
    return [
        Rule(stored.replace("*", theirs), (canonical.replace("*", ours),), change)
        for theirs, ours in names.items()
    ]


def stacked(stored: str, canonical: str, names: Iterable[str], change: Change = SAME) -> Rule:
    """The rule for a tensor whose rows are vectors: `canonical` with each name in its `*`."""
    return Rule(stored, tuple(canonical.replace("*", name) for name in names), change)


class Dialect:
    """Translates any subset of a model's tensors between one tool's form and the canonical one.

    Names that no rule covers pass unchanged.
    Where two rules give the same canonical name, both are read and the first is written.
    """

    def __init__(self, name: str, table: Iterable[Rule] = ()) -> None:
        self.name = name
        self._by_stored = {rule.stored: rule for rule in table}
        self._by_canonical = {
            name: rule for rule in reversed(self._by_stored.values()) for name in rule.canonical
        }

    def canonical_name(self, stored: str) -> str:
        """Our name for a stored tensor. For a stack of vectors it is the first one's."""
        rule, layer = _find(self._by_stored, stored)
        return rule.canonical[0].replace("{}", layer) if rule else stored

    def stored_name(self, canonical: str) -> str:
        rule, layer = _find(self._by_canonical, canonical)
        return rule.stored.replace("{}", layer) if rule else canonical

    def label(self, canonical: str) -> str:
        """A tensor's name for messages: as the file has it, and as we do if that differs."""
        stored = self.stored_name(canonical)
        return canonical if stored == canonical else f"{stored} ({canonical})"

    def to_canonical(self, tensors: Mapping[str, Tensor], file: str = UNNAMED) -> dict[str, Tensor]:
        """The tensors under BlinkDL's names and in BlinkDL's orientation."""
        result: dict[str, Tensor] = {}
        for stored, tensor in tensors.items():
            rule, layer = _find(self._by_stored, stored)
            names = [name.replace("{}", layer) for name in rule.canonical] if rule else [stored]
            try:
                changed = rule.change.to_canonical(tensor) if rule else tensor
                parts = [changed] if len(names) == 1 else _unstack(changed, len(names))
            except (ValueError, IndexError):
                raise FileError(
                    f"In {file}, the tensor {stored} has the shape {list(tensor.shape)}, which "
                    f"does not fit {self.name}'s layout. The file is damaged."
                ) from None
            for name, part in zip(names, parts, strict=True):
                if name in result:
                    raise held_twice(file, name)
                result[name] = part
        return result

    def to_stored(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inverse of `to_canonical`. Vectors keep their unit axes, unless a rule sets them."""
        result: dict[str, Tensor] = {}
        for canonical, tensor in tensors.items():
            rule, layer = _find(self._by_canonical, canonical)
            if rule is None:
                result[canonical] = tensor
                continue
            if len(rule.canonical) > 1:
                names = [name.replace("{}", layer) for name in rule.canonical]
                tensor = concatenate([tensors[name].reshape(1, -1) for name in names])
            result[rule.stored.replace("{}", layer)] = rule.change.to_stored(tensor)
        return result


def _find(table: Mapping[str, Rule], name: str) -> tuple[Rule | None, str]:
    """The rule for a name, if there is one, and the layer's number that fills its `{}`."""
    layer = _LAYER.search(name)
    if name in table or layer is None:
        return table.get(name), ""
    return table.get(_LAYER.sub("{}", name, count=1)), layer[0]


def _unstack(tensor: Tensor, count: int) -> list[Tensor]:
    if tensor.shape[0] != count:
        raise ValueError(f"expected {count} vectors")
    return [tensor[index] for index in range(count)]
