"""RWKV-PEFT's PiSSA, whose file looks like a LoRA's. A second file has the starting pairs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rwkv_web.checkpoint.adapters import methods, peft
from rwkv_web.checkpoint.adapters.methods import Pair
from rwkv_web.checkpoint.adapters.sorting import Changes, changes_in
from rwkv_web.checkpoint.marks import PISSA_FILE
from rwkv_web.errors import FileError
from rwkv_web.formats import Tensor, open_container
from rwkv_web.formats.sniff import sniff
from rwkv_web.notices import some_of
from rwkv_web.sources import Source

# The cosine of a trained A with its start. A LoRA's A starts at random, so its cosine is near 0.
MIN_LIKENESS = 0.3
PAIRS_COMPARED = 4


async def start_beside(file: Source) -> Source | None:
    """A host may answer for a file that it lacks with a refusal, or with a page."""
    with suppress(FileError):
        if start := await file.sibling(PISSA_FILE):
            try:
                if await sniff(start) != "html":
                    return start
            except BaseException:
                start.close()
                raise
            start.close()
    return None


async def read_start(file: Source) -> dict[str, Pair]:
    changes = changes_in(await open_container(file), peft.Config())
    if changes.names or not changes.initial:
        raise FileError(
            f"{file.name} should hold PiSSA's init_lora_A and init_lora_B alone, but has "
            f"{some_of(changes.names) or 'no tensors'}. Use the file that the trainer wrote."
        )
    return changes.initial


async def of_one_run(pairs: Mapping[str, Pair], initial: Mapping[str, Pair]) -> bool:
    """The trainer leaves the file in its folder, where a later run's LoRA may have its shapes."""
    names = [name for name in pairs if _fits(pairs[name], initial.get(name))]
    cosines = []
    for name in names[:PAIRS_COMPARED]:
        trained, start = await pairs[name].down.floats(), await initial[name].down.floats()
        with np.errstate(all="ignore"):
            cosines.append(
                np.vdot(trained, start) / np.linalg.norm(trained) / np.linalg.norm(start)
            )
    return any(cosine > MIN_LIKENESS for cosine in cosines)


async def join(changes: Changes, matrices: Mapping[str, Tensor], file: str) -> None:
    """Makes each pair mean what it meant in training, with no alpha.

    `matrices` were saved with the pairs. The trainer's own have lost their principal part already.
    """
    if not changes.pairs:
        raise FileError(
            f"{file} holds only the factors that a PiSSA adapter started from. Give it together "
            "with the trained file."
        )
    for name, pair in changes.pairs.items():
        start, matrix = changes.initial.get(name), matrices.get(name)
        if start is None or not _fits(pair, start):
            raise FileError(
                f"{file} comes with PiSSA's starting factors, but none of them fits its pair for "
                f"{name:.100}. Use the {PISSA_FILE} of the same run."
            )
        if (
            matrix
            and matrix.dtype.decoder
            and matrix.shape == (pair.up.shape[0], pair.down.shape[1])
            and not await methods.holds_principal_part(start, matrix)
        ):
            changes.pairs[name] = replace(pair, divisor=1, alpha=1)
        else:
            changes.pairs[name] = methods.pissa(pair, start)
    changes.method = "PiSSA"


def _fits(pair: Pair, start: Pair | None) -> bool:
    return bool(start and (start.up.shape, start.down.shape) == (pair.up.shape, pair.down.shape))
