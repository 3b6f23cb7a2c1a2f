"""Sorts an adapter's tensors into pairs, whole tensors and other changes. No base is needed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from rwkv_web.checkpoint import kinds
from rwkv_web.checkpoint.adapters import methods, peft
from rwkv_web.checkpoint.adapters.methods import Derived, Pair
from rwkv_web.checkpoint.dialects import web_rwkv
from rwkv_web.checkpoint.wrappers import held_twice, unwrapped_names, without_peft_steps
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor
from rwkv_web.formats.dtypes import F64
from rwkv_web.notices import some_of


@dataclass(frozen=True)
class Changes:
    """What an adapter does, by the name of each tensor that it changes, in its own dialect."""

    method: str = "LoRA"
    pairs: dict[str, Pair] = field(default_factory=dict)
    initial: dict[str, Pair] = field(default_factory=dict)  # where PiSSA started from
    whole: dict[str, Tensor] = field(default_factory=dict)  # tensors that replace the base's
    derived: list[Derived] = field(default_factory=list)
    converter: str | None = None  # which of web-rwkv's wrote it, where its pairs show that

    @property
    def names(self) -> list[str]:
        return [*self.pairs, *self.whole, *(change.name for change in self.derived)]


@dataclass
class _Factors:
    """The factors that have been found for one matrix, as they are stored."""

    module: str  # its path as peft's config knows it, with any wrapper's prefix
    is_embedding: bool = False  # peft's pair for an embedding adds (B A)ᵀ
    is_numbered: bool = False  # they are called lora.0 and lora.1, as by web-rwkv
    sides: dict[str, Tensor] = field(default_factory=dict)  # "A" and "B"


def changes_in(container: Container, config: peft.Config) -> Changes:
    """The changes in an adapter's own file."""
    if container.elsewhere:
        raise FileError(
            f"{container.name} holds tensors outside its state_dict, which cannot be applied: "
            f"{some_of(container.elsewhere)}. Save the adapter's tensors in one dictionary."
        )
    tensors = without_peft_steps(container.tensors, container.name)
    return sort_tensors(tensors, config, container.name)


def sort_tensors(tensors: Mapping[str, Tensor], config: peft.Config, file: str) -> Changes:
    """The changes that an adapter's tensors stand for."""
    _refuse_unsupported_methods(tensors, file)
    sorter = _Sorter(config, file)
    for stored, name in unwrapped_names(tensors, file).items():
        tensor = tensors[stored]
        sorter.add(stored, name, tensor.widened() if tensor.dtype == F64 else tensor)
    return sorter.changes()


class _Sorter:
    """Takes an adapter's tensors one by one, and then gives its `Changes`."""

    def __init__(self, config: peft.Config, file: str) -> None:
        self._config = config
        self._file = file
        self._method = "LoRA"
        self._trained: dict[str, _Factors] = {}
        self._initial: dict[str, _Factors] = {}
        self._whole: dict[str, Tensor] = {}
        self._derived: dict[tuple[str, str], Derived] = {}  # by the matrix and the kind of change

    def add(self, stored: str, name: str, tensor: Tensor) -> None:
        """Record one of the adapter's tensors, as the kind that its name shows.

        `name` is the `stored` name without any wrapper's prefix.
        """
        if match := kinds.LORA_FACTOR.fullmatch(name):
            self._add_factor(stored, match, tensor)
        elif match := kinds.DISHA_BLOCK.fullmatch(name):
            self._add_derived("block", self._block_change(stored, match, tensor))
            self._method = "MiSS" if "miss" in name else "DiSHA"
        elif match := kinds.TRAINABLE_TOKENS.fullmatch(name):
            self._add_derived("tokens", self._tokens_change(stored, match, tensor))
        elif name in self._whole:
            raise held_twice(self._file, stored)
        else:
            self._whole[name] = tensor

    def changes(self) -> Changes:
        all_factors = [*self._trained.values(), *self._initial.values()]
        for factors in all_factors:
            self._check_complete(factors)
        converter = _web_rwkv_converter([each for each in all_factors if each.is_numbered])
        pairs = {name: self._pair(each, converter) for name, each in self._trained.items()}
        initial = {name: self._pair(each, converter) for name, each in self._initial.items()}

        method = self._method
        derived = list(self._derived.values())
        for name, factors in self._trained.items():
            if self._config.pissa and not factors.is_embedding:
                make = partial(methods.without_principal_part, rank=pairs[name].rank)
                derived.append(Derived(name, f"{factors.module}.lora_A", make))
                method = "PiSSA"
        return Changes(method, pairs, initial, self._whole, derived, converter)

    def _add_factor(self, stored: str, match: re.Match[str], tensor: Tensor) -> None:
        module = _module_path(stored)
        self._check_floats(tensor, (2,), f"a factor of {module:.100}")
        found = self._initial if match["initial"] else self._trained
        factors = found.setdefault(_matrix_name(match), _Factors(module))
        side = match["side"] or {"0": "A", "1": "B"}[match["index"]]
        if side in factors.sides:
            raise held_twice(self._file, stored)
        factors.sides[side] = tensor
        if match["table"]:
            factors.is_embedding = True
        if match["index"]:
            factors.is_numbered = True

    def _add_derived(self, kind: str, change: Derived) -> None:
        if (change.name, kind) in self._derived:
            raise held_twice(self._file, change.stored)
        self._derived[change.name, kind] = change

    def _block_change(self, stored: str, match: re.Match[str], tensor: Tensor) -> Derived:
        """DiSHA, Bone or MiSS if the tensor has two axes, and Bat if it has three."""
        self._check_floats(tensor, (2, 3), f"{stored:.100}")
        name = _matrix_name(match)
        if tensor.ndim == 3:
            by_rows = match["peft"] is not None
            bat = partial(methods.block_affine, blocks=tensor, by_rows=by_rows)
            return Derived(name, stored, bat, shard=None if by_rows else tensor)
        repeats = self._config.mini
        disha = partial(methods.shard, block=tensor, repeats=repeats)
        return Derived(name, stored, disha, shard=None if repeats else tensor)

    def _tokens_change(self, stored: str, match: re.Match[str], tensor: Tensor) -> Derived:
        self._check_floats(tensor, (2,), f"{stored:.100}")
        ids = self._config.token_ids(_module_path(stored))
        if not ids:
            raise FileError(
                f"{self._file} holds new rows for some tokens in {stored:.100}, and only its "
                f"{peft.NAME} says which. Add that file.",
                reason="missing-file",
                file=self._file,
                missing=peft.NAME,
            )
        make = partial(methods.new_rows, values=tensor, ids=ids)
        return Derived(_matrix_name(match), stored, make)

    def _pair(self, factors: _Factors, converter: str | None) -> Pair:
        up = factors.sides["B"]
        down = factors.sides["A"]
        if factors.is_numbered and converter == web_rwkv.CURRENT:
            down = down.T
        rank = self._checked_rank(up, down, factors.module)
        divisor = rank**0.5 if self._config.rank_stabilised else rank
        alpha = peft.for_module(self._config.alphas, factors.module)
        if factors.is_embedding:
            return Pair(down.T, up.T, divisor, alpha)
        return Pair(up, down, divisor, alpha)

    def _checked_rank(self, up: Tensor, down: Tensor, module: str) -> int:
        rank = up.shape[1]
        if down.shape[0] != rank:
            raise self._damaged(
                f"In {self._file}, the factors of {module:.100} have the shapes {list(up.shape)} "
                f"and {list(down.shape)}, whose ranks differ."
            )
        stated = peft.for_module(self._config.ranks, module) or self._config.rank
        if stated is not None and stated != rank:
            raise FileError(
                f"In {self._file}, {module:.100} has rank {rank}, but {peft.NAME} says {stated}. "
                "Use the config that was saved with these weights."
            )
        return rank

    def _check_complete(self, factors: _Factors) -> None:
        for side in "AB":
            if side not in factors.sides:
                raise self._damaged(
                    f"{self._file} has half a pair: {factors.module:.100} lacks its lora_{side}."
                )

    def _check_floats(self, tensor: Tensor, ranks: tuple[int, ...], what: str) -> None:
        if tensor.ndim not in ranks or tensor.size == 0 or tensor.dtype.decoder is None:
            raise self._damaged(
                f"In {self._file}, {what} is {tensor.dtype.name} of the shape "
                f"{list(tensor.shape)}, not a matrix of floats."
            )

    def _damaged(self, problem: str) -> FileError:
        return FileError(f"{problem} The file is damaged.", reason="damaged", file=self._file)


def _refuse_unsupported_methods(tensors: Mapping[str, Tensor], file: str) -> None:
    for method, pattern in kinds.UNSUPPORTED_METHODS.items():
        for name in tensors:
            if pattern.fullmatch(name):
                raise peft.unsupported_method(f"{file}, with its tensor {name:.100},", method)


def _matrix_name(match: re.Match[str]) -> str:
    return f"{match['module']}.weight"


def _module_path(stored: str) -> str:
    """The path of the adapted module inside the model that peft was given."""
    module = kinds.adapted_module(stored) or stored
    return module.removeprefix("base_model.model.")


def _web_rwkv_converter(numbered: list[_Factors]) -> str | None:
    """Which converter wrote these. The current one stores A as [in, rank], and 0.6.8 did not."""
    if not numbered:
        return None
    for factors in numbered:
        rows, columns = factors.sides["A"].shape
        rank = factors.sides["B"].shape[1]
        if rows == rank and columns != rank:
            return web_rwkv.OLD
    return web_rwkv.CURRENT
