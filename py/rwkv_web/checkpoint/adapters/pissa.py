"""RWKV-PEFT's PiSSA, whose file looks like a LoRA's. A second file has the starting pairs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rwkv_web.checkpoint.adapters import methods, peft
from rwkv_web.checkpoint.adapters.changes import Changes, changes_in
from rwkv_web.checkpoint.adapters.methods import Pair
from rwkv_web.checkpoint.kinds import PISSA_FILE
from rwkv_web.errors import FileError
from rwkv_web.formats import Tensor, open_container
from rwkv_web.formats.sniff import sniff
from rwkv_web.notices import some_of
from rwkv_web.sources import Source

# The cosine of a trained A with its start. A LoRA's A starts at random, so its cosine is near 0.
MIN_COSINE = 0.3
PAIRS_COMPARED = 4


async def find_initial_file(adapter: Source) -> Source | None:
    """The file of starting pairs beside an adapter, if there is one.

    A host may answer for a file that it lacks with a refusal or with a page. Both count as none.
    """
    file = None
    found = False
    try:
        file = await adapter.sibling(PISSA_FILE)
        found = file is not None and await sniff(file) != "html"
    except FileError:
        return None
    finally:
        if file is not None and not found:
            file.close()
    return file if found else None


async def read_initial_pairs(file: Source) -> dict[str, Pair]:
    """The pairs that training started from."""
    changes = changes_in(await open_container(file), peft.Config())
    if changes.names or not changes.initial:
        raise FileError(
            f"{file.name} should hold PiSSA's init_lora_A and init_lora_B alone, but has "
            f"{some_of(changes.names) or 'no tensors'}. Use the file that the trainer wrote."
        )
    return changes.initial


async def are_from_one_run(pairs: Mapping[str, Pair], initial: Mapping[str, Pair]) -> bool:
    """Whether the trained pairs still resemble these starting ones.

    The trainer leaves the starting file in its folder, where a later LoRA may have the same shapes.
    """
    names = [name for name in pairs if name in initial and _same_shapes(pairs[name], initial[name])]
    for name in names[:PAIRS_COMPARED]:
        trained = await pairs[name].down.floats()
        start = await initial[name].down.floats()
        with np.errstate(all="ignore"):
            cosine = np.vdot(trained, start) / np.linalg.norm(trained) / np.linalg.norm(start)
        if cosine > MIN_COSINE:
            return True
    return False


async def with_initial_subtracted(
    changes: Changes, matrices: Mapping[str, Tensor], file: str
) -> Changes:
    """The changes with each pair meaning what it meant in training: B A − B₀ A₀, with no alpha.

    `matrices` were saved with the pairs. The trainer's own have lost B₀ A₀ already.
    """
    if not changes.pairs:
        raise FileError(
            f"{file} holds only the factors that a PiSSA adapter started from. Give it together "
            "with the trained file."
        )
    pairs = {}
    for name, pair in changes.pairs.items():
        start = changes.initial.get(name)
        if start is None or not _same_shapes(pair, start):
            raise FileError(
                f"{file} comes with PiSSA's starting factors, but none of them fits its pair for "
                f"{name:.100}. Use the {PISSA_FILE} of the same run."
            )
        if name in matrices and await _is_residual(matrices[name], start):
            pairs[name] = replace(pair, divisor=1, alpha=1)
        else:
            pairs[name] = methods.pissa(pair, start)
    return replace(changes, method="PiSSA", pairs=pairs)


async def _is_residual(matrix: Tensor, start: Pair) -> bool:
    """Whether the starting pair's product has been taken out of the matrix."""
    if matrix.dtype.decoder is None or matrix.shape != start.shape:
        return False
    return not await methods.holds_principal_part(start, matrix)


def _same_shapes(first: Pair, second: Pair) -> bool:
    return first.up.shape == second.up.shape and first.down.shape == second.down.shape
