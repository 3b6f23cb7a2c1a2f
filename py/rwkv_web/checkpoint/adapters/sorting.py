"""Sorts an adapter's tensors into pairs, whole tensors and other changes. No base is needed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from rwkv_web.checkpoint import marks
from rwkv_web.checkpoint.adapters import methods, peft
from rwkv_web.checkpoint.adapters.methods import Derived, Pair
from rwkv_web.checkpoint.dialects import web_rwkv
from rwkv_web.checkpoint.dialects.blinkdl import unwrapped
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor
from rwkv_web.formats.dtypes import F64
from rwkv_web.notices import some_of


@dataclass
class Changes:
    """Each goes by the name of the tensor that it changes, in the adapter's dialect."""

    method: str = "LoRA"
    pairs: dict[str, Pair] = field(default_factory=dict)
    initial: dict[str, Pair] = field(default_factory=dict)  # where PiSSA started from
    whole: dict[str, Tensor] = field(default_factory=dict)
    derived: list[Derived] = field(default_factory=list)
    converter: str | None = None  # which of web-rwkv's wrote it, where its pairs show that

    @property
    def names(self) -> list[str]:
        return [*self.pairs, *self.whole, *(change.name for change in self.derived)]


def changes_in(container: Container, config: peft.Config) -> Changes:
    if container.elsewhere:
        raise FileError(
            f"{container.name} holds tensors outside its state_dict, which cannot be applied: "
            f"{some_of(container.elsewhere)}. Save the adapter's tensors in one dictionary."
        )
    return sort_out(container.tensors, config, container.name)


def sort_out(tensors: Mapping[str, Tensor], config: peft.Config, file: str) -> Changes:
    for method, mark in marks.OTHER_MATHS.items():
        if name := next(filter(mark.fullmatch, tensors), None):
            raise peft.other_maths(f"{file}, with its tensor {name:.100},", method)

    changes = Changes()
    halves: dict[tuple[str, bool], dict[str, Tensor]] = {}
    tables, numbered, seen = set(), set(), set()
    for stored, tensor in marks.without_peft_steps(tensors, file).items():
        tensor = tensor.widened() if tensor.dtype == F64 else tensor
        key: tuple[object, ...]
        if match := marks.FACTOR.fullmatch(stored):
            module = (_module(match), bool(match["initial"]))
            side = match["side"] or "AB"[int(match["index"])]
            _check_floats(tensor, (2,), f"a factor of {module[0]:.100}", file)
            halves.setdefault(module, {})[side] = tensor
            key = (unwrapped(f"{module[0]}."), module[1], side)
            if match["table"]:
                tables.add(module)
            if match["index"]:
                numbered.add(module)
        elif match := marks.BLOCK.fullmatch(stored) or marks.TOKENS.fullmatch(stored):
            changes.derived.append(_derived(match, tensor, config, file))
            key = (changes.derived[-1].name, match.re)
            if match.re is marks.BLOCK:
                changes.method = "MiSS" if "miss" in stored else "DiSHA"
        else:
            changes.whole[unwrapped(stored)], key = tensor, (unwrapped(stored),)
        if key in seen:
            raise FileError(f"{file} holds the tensor {stored:.100} twice, under two names.")
        seen.add(key)

    for (path, _), half in halves.items():
        for side in {"A", "B"} - half.keys():
            raise FileError(
                f"{file} has half a pair: {path:.100} lacks its lora_{side}. The file is "
                "damaged or incomplete."
            )
    changes.converter = _converter([halves[module] for module in numbered])
    for module, half in halves.items():
        (path, initial), turned = module, changes.converter == web_rwkv.CURRENT
        up, down = half["B"], half["A"].T if turned and module in numbered else half["A"]
        rank, name = _rank(up, down, path, config, file), unwrapped(f"{path}.weight")
        if module in tables:
            up, down = down.T, up.T
        divisor = rank**0.5 if config.rank_stabilised else rank
        pair = Pair(up, down, divisor, peft.for_module(config.alphas, path))
        (changes.initial if initial else changes.pairs)[name] = pair
        if config.pissa and module not in tables:
            make = partial(methods.without_principal_part, rank=rank)
            changes.derived.append(Derived(name, f"{path}.lora_A", make))
            changes.method = "PiSSA"
    return changes


def _module(match: re.Match[str]) -> str:
    return match["module"].removeprefix("base_model.model.")


def _derived(match: re.Match[str], tensor: Tensor, config: peft.Config, file: str) -> Derived:
    module, stored = _module(match), match.string
    name = unwrapped(f"{module}.weight")
    if match.re is marks.TOKENS:
        _check_floats(tensor, (2,), f"{stored:.100}", file)
        if not (ids := config.token_ids(module)):
            raise FileError(
                f"{file} holds new rows for some tokens in {stored:.100}, and only its "
                f"{peft.NAME} says which. Add that file."
            )
        return Derived(name, stored, partial(methods.new_rows, values=tensor, ids=ids))
    _check_floats(tensor, (2, 3), f"{stored:.100}", file)
    if tensor.ndim == 3:
        by_rows = bool(match["peft"])
        make = partial(methods.block_affine, blocks=tensor, by_rows=by_rows)
        return Derived(name, stored, make, None if by_rows else tensor)
    fold = partial(methods.shard, block=tensor, repeats=config.mini)
    return Derived(name, stored, fold, None if config.mini else tensor)


def _check_floats(tensor: Tensor, axes: tuple[int, ...], what: str, file: str) -> None:
    if tensor.ndim not in axes or not tensor.size or tensor.dtype.decoder is None:
        raise FileError(
            f"In {file}, {what} is {tensor.dtype.name} of the shape {list(tensor.shape)}, not a "
            "matrix of floats. The file is damaged."
        )


def _converter(halves: list[dict[str, Tensor]]) -> str | None:
    """The current one stores A as [in, rank], and that of 0.6.8 as [rank, in]."""
    if not halves:
        return None
    old = any(half["A"].shape[1] != half["B"].shape[1] == half["A"].shape[0] for half in halves)
    return web_rwkv.OLD if old else web_rwkv.CURRENT


def _rank(up: Tensor, down: Tensor, module: str, config: peft.Config, file: str) -> int:
    rank = up.shape[1]
    if down.shape[0] != rank:
        raise FileError(
            f"In {file}, the factors of {module:.100} have the shapes {list(up.shape)} and "
            f"{list(down.shape)}, whose ranks differ. The file is damaged."
        )
    stated = peft.for_module(config.ranks, module) or config.rank
    if stated not in (None, rank):
        raise FileError(
            f"In {file}, {module:.100} has rank {rank}, but {peft.NAME} says {stated}. Use the "
            "config that was saved with these weights."
        )
    return rank
